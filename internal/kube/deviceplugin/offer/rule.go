package offer

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/pkg/discover"
)

const (
	// MaxReplicas is for one GPU or MIG device.
	MaxReplicas = 16384
	// MaxMemory is in MiB.
	MaxMemory = 1 << 24
)

// Rule gives some cards a number. It is written [node/NODE/][CARD]=NUMBER, or for all cards as the number alone.
type Rule struct {
	// Node is a pattern of path.Match.
	Node string
	// Card is in lower case: a UUID, an index, a PCI address or words of a model's name.
	Card  string
	Value int
}

var (
	nodePattern = regexp.MustCompile(`^[a-z0-9*?.-]{1,253}$`)
	// An index has two digits at most, so that 4090 is a model.
	placeForm = regexp.MustCompile(`^(\d\d?|(([[:xdigit:]]{4}){1,2}:)?[[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d)$`)
	nonWord   = regexp.MustCompile(`[^a-z0-9]+`)
)

// ParseRule takes a rule whose number is from 1 to a limit.
func ParseRule(text string, limit int) (rule Rule, err error) {
	selector, number, selects := strings.Cut(strings.ToLower(text), "=")
	if !selects {
		selector, number = "", selector
	}
	if rule.Value, err = strconv.Atoi(strings.TrimSpace(number)); err != nil || rule.Value < 1 || rule.Value > limit {
		return Rule{}, fmt.Errorf("give a whole number from 1 to %d, alone or as CARD=NUMBER, node/NODE=NUMBER or node/NODE/CARD=NUMBER", limit)
	}
	rule.Card = strings.TrimSpace(selector)
	if rest, scoped := strings.CutPrefix(rule.Card, "node/"); scoped {
		node, card, _ := strings.Cut(rest, "/")
		if rule.Node, rule.Card = strings.TrimSpace(node), strings.TrimSpace(card); !nodePattern.MatchString(rule.Node) {
			return Rule{}, errors.New("give a node's name after node/, with * for any text and ? for one character")
		}
	}
	if (rule.Node == "" && selects || rule.Card != "") && (words(rule.Card) == "" || strings.Contains(rule.Card, "/")) {
		return Rule{}, errors.New("name a card before the = by its UUID, index, PCI address or model, and a node as node/NODE")
	}
	if strings.HasPrefix(rule.Card, "mig-") {
		return Rule{}, errors.New("name the card that has this MIG device; its number holds for each of them")
	}
	return rule, nil
}

// words returns the letters and digits of a name, with one space between its words.
func words(name string) string {
	return strings.TrimSpace(nonWord.ReplaceAllString(strings.ToLower(name), " "))
}

// precedence says which of two rules for a card wins.
type precedence int

const (
	allCards precedence = iota
	byModel
	byPlace
	// onNode is added to those above for a rule that names a node.
	onNode
	byUUID = 2 * onNode
)

func (r Rule) selects() precedence {
	switch {
	case r.Card == "":
		return allCards
	case strings.HasPrefix(r.Card, "gpu-"):
		return byUUID
	case placeForm.MatchString(r.Card):
		return byPlace
	}
	return byModel
}

func (r Rule) precedence() precedence {
	if r.Node != "" {
		return r.selects() + onNode
	}
	return r.selects()
}

func (r Rule) isFor(node string) bool {
	matched, _ := path.Match(r.Node, strings.ToLower(node))
	return matched || r.Node == ""
}

func (r Rule) matches(gpu *discover.GPU) bool {
	switch r.selects() {
	case allCards:
		return true
	case byUUID:
		return strings.EqualFold(r.Card, gpu.UUID)
	case byPlace:
		return r.Card == strconv.Itoa(gpu.Index) || slices.Contains([]string{"0000:" + r.Card, r.Card}, gpu.BusID) || r.Card == "0000"+gpu.BusID
	}
	return strings.Contains(" "+words(gpu.Model)+" ", " "+words(r.Card)+" ")
}

// valueFor returns the number of the narrowest rule for a card, the later of two that are alike, or 0.
func valueFor(rules []Rule, node string, gpu *discover.GPU) (value int) {
	best := allCards
	for _, rule := range rules {
		if rule.isFor(node) && rule.matches(gpu) && rule.precedence() >= best {
			value, best = rule.Value, rule.precedence()
		}
	}
	return value
}
