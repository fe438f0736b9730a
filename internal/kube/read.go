package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

const pageSize = "100"

// each calls visit for the objects of a list, page by page, until one has an error.
func each[T any](ctx context.Context, c *Client, list string, query url.Values, visit func(*T) error) error {
	for query.Set("limit", pageSize); ; {
		var page struct {
			Metadata struct{ Continue string }
			Items    []*T
		}
		stream, err := c.open(ctx, http.MethodGet, list+"?"+query.Encode(), nil)
		if err != nil {
			return err
		}
		err = json.NewDecoder(stream).Decode(&page)
		stream.Close()
		for i := 0; err == nil && i < len(page.Items); i++ {
			err = visit(page.Items[i])
		}
		if query.Set("continue", page.Metadata.Continue); err != nil || page.Metadata.Continue == "" {
			return err
		}
	}
}

// read returns the zero value for an object that does not exist.
func read[T any](ctx context.Context, c *Client, target string) (object T, err error) {
	answer, err := c.send(ctx, http.MethodGet, target, nil)
	if err == nil {
		err = json.Unmarshal(answer, &object)
	}
	return object, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if codeOf(err) == http.StatusNotFound {
		return nil
	}
	return err
}
