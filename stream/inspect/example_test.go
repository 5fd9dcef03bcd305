package inspect_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/inspect"
)

func newOrdersPipeline() *stream.Pipeline {
	p := stream.New(stream.Name("orders"))
	batches := stages.Batch(stream.FromSlice(p, []int{1, 2, 3}), 25, time.Second)
	stages.AckSink(batches, func(context.Context, []int) error { return nil }, stream.Name("save"), stream.Workers(4))
	return p
}

func ExampleText() {
	p := newOrdersPipeline()
	if err := p.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	fmt.Print(inspect.Text(p))
	// Output:
	// orders: stopped
	//   STAGE      KIND       READS      IN  OUT  FAILED  DISCARDED  WAITING  BUSY
	//   FromSlice  FromSlice  -          0   3    0       0          0        0/1
	//   Batch      Batch      FromSlice  3   1    0       0          0        0/1
	//   save       AckSink    Batch      1   0    0       0          0        0/4
	//   settings of Batch: size=25, wait=1s
}

func ExampleMermaid() {
	fmt.Print(inspect.Mermaid(newOrdersPipeline()))
	// Output:
	// flowchart TB
	//   subgraph p0["orders (built)"]
	//     p0s0["FromSlice"]
	//     p0s1["Batch<br>size=25<br>wait=1s"]
	//     p0s0 --> p0s1
	//     p0s2["save<br>AckSink<br>workers=4"]
	//     p0s1 --> p0s2
	//   end
}

func ExampleHandler() {
	mux := http.NewServeMux()
	mux.Handle("/debug/sluice/", inspect.Handler(newOrdersPipeline()))

	// Before Run, a pipeline is live but not ready.
	for _, probe := range []string{"livez", "readyz"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/sluice/"+probe, nil))
		fmt.Print(probe, " ", response.Code, " ", response.Body)
	}
	// Output:
	// livez 200 orders: built
	// readyz 503 orders: built
}
