package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// An order is a decoded message body. On a FIFO queue its group is ID modulo the number of groups.
type order struct {
	ID       int        `json:"id"`
	SentAt   int64      `json:"sent_at"`
	Customer customer   `json:"customer"`
	Items    []lineItem `json:"items"`
	Note     string     `json:"note"`
}

type customer struct {
	Name    string `json:"name"`
	Email   string `json:"email"`
	Address struct {
		Street     string `json:"street"`
		City       string `json:"city"`
		PostalCode string `json:"postal_code"`
		Country    string `json:"country"`
	} `json:"address"`
}

type lineItem struct {
	SKU      string `json:"sku"`
	Title    string `json:"title"`
	Quantity int    `json:"quantity"`
	Price    struct {
		Amount   float64 `json:"amount"`
		Currency string  `json:"currency"`
	} `json:"price"`
	Tags []string `json:"tags"`
}

const (
	bodyFormat    = `{"id":%8d,"sent_at":%19d,%s`
	recordsFormat = `"customer":{"name":"Maria Jensen","email":"maria.jensen@example.com","address":{"street":"12 Harbour Road",` +
		`"city":"Copenhagen","postal_code":"2100","country":"DK"}},"items":[%s],`
	lineItemFormat = `{"sku":"SKU-1042%d","title":"Stainless steel bottle","quantity":%[1]d,` +
		`"price":{"amount":24.95,"currency":"EUR"},"tags":["kitchen"]}`
	lineItemCount = 6
)

// A bodyTemplate generates bodies of one size. A body of 1 KiB is a customer and six line items. A larger body adds
// text to the note, and a smaller one has only the note.
type bodyTemplate struct {
	suffix string // the fields after sent_at
}

func newBodyTemplate(size int) bodyTemplate {
	var records string
	if size >= kib {
		items := make([]string, lineItemCount)
		for i := range items {
			items[i] = fmt.Sprintf(lineItemFormat, i+1)
		}
		records = fmt.Sprintf(recordsFormat, strings.Join(items, ","))
	}
	const sentence = "a line of text. "
	noteSize := size - len(fmt.Sprintf(bodyFormat, 0, 0, records+`"note":""}`))
	return bodyTemplate{records + `"note":"` + strings.Repeat(sentence, noteSize/len(sentence)+1)[:noteSize] + `"}`}
}

func (t bodyTemplate) formatBody(id int) string {
	return fmt.Sprintf(bodyFormat, id, time.Now().UnixNano(), t.suffix)
}

func decodeOrder(body []byte) (order, error) {
	var o order
	err := json.Unmarshal(body, &o)
	return o, err
}

// computeChecksum depends on every level of nesting, so a side that skips part of the body has another result.
func (o *order) computeChecksum() int {
	checksum := len(o.Note) + len(o.Customer.Address.City)
	for i := range o.Items {
		item := &o.Items[i]
		checksum += item.Quantity + len(item.Price.Currency) + len(item.Tags)
	}
	return checksum
}

// A digest is an order-independent hash of a set of orders.
type digest struct {
	Count int
	Sum   uint64
}

func (d *digest) addOrder(id, checksum int) {
	d.addDigest(digest{1, rand.NewPCG(uint64(id), uint64(checksum)).Uint64()})
}

func (d *digest) addDigest(other digest) { d.Count, d.Sum = d.Count+other.Count, d.Sum+other.Sum }
