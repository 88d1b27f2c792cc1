// Package harness is what the tests of the Kafka port share: clients, raw requests and checks.
package harness

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 45 * time.Second

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must unwraps a result, as in Must(os.Open(name))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Equal compares deeply, so a nil slice differs from an empty one.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %.600s, want %.600s", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

// True ends the test unless the condition holds.
func True(t testing.TB, condition bool, format string, args ...any) {
	t.Helper()
	if !condition {
		t.Fatalf(format, args...)
	}
}

// Is checks an error's cause.
func Is(t testing.TB, what string, got, want error) {
	t.Helper()
	True(t, errors.Is(got, want), "%s: got %v, want %v", what, got, want)
}

// Code checks an answer's error code. A nil want means success.
func Code(t testing.TB, what string, got int16, want error) {
	t.Helper()
	Is(t, what, kerr.ErrorForCode(got), want)
}

// Only returns the element of a list that must have just one.
func Only[T any](t testing.TB, list []T) T {
	t.Helper()
	True(t, len(list) == 1, "got %d elements, want one: %+v", len(list), list)
	return list[0]
}

// Await polls until the condition holds.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(25 * time.Millisecond) {
		True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}
