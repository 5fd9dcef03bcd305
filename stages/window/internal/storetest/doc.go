// Package storetest holds the store suite, which runs on memstore and, if SLUICE_POSTGRES is set, on pgstore. It
// checks the storage contract, and the logic of package durable on top of it.
package storetest
