// Package specific holds the scenarios that only buslane can pass: its tokens, bounds and HTTP side.
package specific
