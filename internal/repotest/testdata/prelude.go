// Package docs holds the imports and names that a block of code in the docs may assume.
package docs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/service"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/sqs/sqsevents"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/sqs/sqsotel"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/broker/brokertest"
	"github.com/sluice/sluice/stream/cloudevents"
	"github.com/sluice/sluice/stream/inspect"
	"github.com/sluice/sluice/stream/operator"
	"github.com/sluice/sluice/stream/streamotel"
	"github.com/sluice/sluice/stream/streamprom"
	"github.com/sluice/sluice/stream/streamtest"
)

type Order struct {
	ID, Customer, Tenant string
	Cents                int
	PlacedAt             time.Time
}

type Invoice struct {
	ID, Customer string
	Cents        int
}

var (
	ctx      context.Context
	err      error
	t        *testing.T
	cfg      aws.Config
	client   *awssqs.Client
	s3Client *s3.Client
	mux      *http.ServeMux
	producer *sqs.Producer
	store    *s3body.Store
	p        *stream.Pipeline

	order    Order
	msgs     stream.Stream[sqs.Message]
	orders   stream.Stream[Order]
	invoices stream.Stream[Invoice]
	batches  stream.Stream[[]Invoice]

	price  func(context.Context, Order) (Invoice, error)
	save   func(context.Context, []Invoice) error
	insert func(context.Context, []Invoice) map[int]error
	handle func(context.Context, Order) error
)

type Click struct {
	ID, User string
	Time     time.Time
}

var (
	clicks        stream.Stream[Click]
	pool          *pgxpool.Pool
	windowStore   window.Store
	upsertSession string
)

var clientOptions []kgo.Opt

type MemoryBroker chan string

func (MemoryBroker) Receive(context.Context) ([]stream.Delivery[string], error) { return nil, nil }
