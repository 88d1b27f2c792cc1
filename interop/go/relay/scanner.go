package main

import (
	"bytes"
	"encoding/base64"
	"slices"
)

// contextBytes is how much of what came before a finding is reported with it.
const contextBytes = 200

// A scanner looks for a secret in a stream of bytes, wherever the reads happen to split it.
type scanner struct {
	spellings [][]byte
	overlap   int
	window    []byte
}

func newScanner(secret string) *scanner {
	s := &scanner{spellings: [][]byte{[]byte(secret)}, overlap: contextBytes + 2*len(secret)}
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), secret...))
			// A character holds six bits. Those at either end also depend on the neighbouring bytes.
			spelling := []byte(encoded[(8*offset+5)/6 : 8*(offset+len(secret))/6])
			if !slices.ContainsFunc(s.spellings, func(known []byte) bool { return bytes.Equal(known, spelling) }) {
				s.spellings = append(s.spellings, spelling)
			}
		}
	}
	return s
}

// scan takes the next bytes. It returns the secret with its surroundings, or nil.
func (s *scanner) scan(next []byte) []byte {
	kept := copy(s.window, s.window[max(0, len(s.window)-s.overlap):])
	s.window = append(s.window[:kept], next...)
	for _, spelling := range s.spellings {
		if at := bytes.Index(s.window, spelling); at >= 0 {
			return s.window[max(0, at-contextBytes):min(len(s.window), at+len(spelling)+contextBytes)]
		}
	}
	return nil
}
