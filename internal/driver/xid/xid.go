// Package xid reads what the driver says of its GPUs in the kernel's log.
//
// A line can hold a process's name, which a tenant chooses. So only a line's start and end are
// read, and only numbers are taken from it.
package xid

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
)

// Code is the number of an Xid error.
type Code int

const (
	OffTheBus Code = 79
	// Verdict carries the driver's own advice, from 565 on.
	Verdict   Code = 154
	contained Code = 94
)

// fatal has those after which NVIDIA's catalogue asks for a reset or a reboot. It leaves out 109, which
// an application can cause at will. Any other that does harm is followed by a Verdict.
var fatal = map[Code]string{
	46: "it has stopped processing", 48: "a memory error could not be corrected", 62: "its microcontroller has halted",
	64: "bad memory could not be remapped", 74: "an NVLink has failed", OffTheBus: "it has fallen off the bus",
	95: "a memory error was not contained", 110: "it has had a security fault", 119: "its firmware does not answer",
	120: "its firmware has failed", 136: "an NVLink did not train", 140: "a memory error was not recovered from",
	143: "it did not initialise", 155: "an NVLink is down", 156: "it has retired a part of itself", 158: "it has timed out for good",
}

func (c Code) String() string {
	meaning, known := fatal[c]
	if !known {
		meaning = "the driver asks for a reset or a reboot"
	}
	return fmt.Sprintf("Xid %d: %s", int(c), meaning)
}

// Kind is what a line means for a GPU's health.
type Kind int

const (
	// Harmless is most lines, and every fault of an application's.
	Harmless Kind = iota
	Fatal
	// Retracted takes back an earlier Verdict.
	Retracted
	// Unstarted is a GPU that did not initialise, which a lack of memory may cause too.
	Unstarted
	// Loaded is a new load of the module, for all GPUs.
	Loaded
)

// WholeGPU stands in the place of a GPU instance.
const WholeGPU = -1

// Place is a GPU, or one of its MIG instances.
type Place struct {
	BusID       string `json:"busID"`
	GPUInstance int    `json:"gpuInstance"`
}

type Event struct {
	Kind Kind
	Place
	Code Code
}

// Each start is longer than the 15 bytes of a process's name, with which the kernel begins some lines.
const slot = `([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})`

var (
	xidLine  = regexp.MustCompile(`^NVRM: Xid \(PCI:` + slot + `(?: GPU-I:(\d{1,3})(?: GPU-CI:\d{1,3})?)?\): (\d{1,4}), `)
	lostLine = regexp.MustCompile(`^NVRM: (?:GPU ` + slot + `\.0: GPU has|The NVIDIA GPU ` + slot +
		`\.0\\x0aNVRM: \(PCI ID: [0-9a-f:]{9}\) installed in this system has\\x0aNVRM:) fallen off the bus`)
	initLine   = regexp.MustCompile(`^NVRM: GPU ` + slot + `\.0: RmInitAdapter failed!`)
	loadLine   = regexp.MustCompile(`^NVRM: loading NVIDIA UNIX `)
	verdictEnd = regexp.MustCompile(`GPU recovery action changed from 0x[0-9a-f]+ \([\w ]+\) to 0x([0-9a-f]+) \([\w ]+\)$`)
	resetEnd   = regexp.MustCompile(`RST: (?:Yes, D-RST: \w+|No, D-RST: Yes)$`)
	// A firewall's log line starts with any text that its rule gives, and a host can let pods make such rules.
	packetLog = regexp.MustCompile(`IN=\S* OUT=\S* .*(?:DST=\S+ LEN=|HTYPE=\d+ PTYPE=|MAC(?:SRC)?=[0-9a-f:]{17})`)
)

// Parse takes the text of a record of the kernel's own, as /dev/kmsg escapes it.
func Parse(text []byte) Event {
	if !bytes.HasPrefix(text, []byte("NVRM: ")) {
		return Event{}
	}
	if event := parseDriverLine(text); event.Kind != Harmless && !packetLog.Match(text) {
		return event
	}
	return Event{}
}

func parseDriverLine(text []byte) Event {
	if match := xidLine.FindSubmatch(text); match != nil {
		code, _ := strconv.Atoi(string(match[3]))
		event := Event{classify(Code(code), text), Place{string(match[1]) + ".0", WholeGPU}, Code(code)}
		// The driver names an instance for whatever its process met, also where the whole card is gone.
		if instance, err := strconv.Atoi(string(match[2])); err == nil && isOfOneInstance(event.Code) {
			event.GPUInstance = instance
		}
		return event
	}
	if match := lostLine.FindSubmatch(text); match != nil {
		return Event{Fatal, Place{string(match[1]) + string(match[2]) + ".0", WholeGPU}, OffTheBus}
	}
	if match := initLine.FindSubmatch(text); match != nil {
		return Event{Kind: Unstarted, Place: Place{string(match[1]) + ".0", WholeGPU}}
	}
	if loadLine.Match(text) {
		return Event{Kind: Loaded}
	}
	return Event{}
}

// isOfOneInstance is true of the errors that MIG confines.
func isOfOneInstance(code Code) bool { return code == 46 || code == 48 || code == contained }

func classify(code Code, text []byte) Kind {
	switch _, isFatal := fatal[code]; {
	case isFatal, code == contained && resetEnd.Match(text):
		return Fatal
	case code != Verdict:
		return Harmless
	}
	match := verdictEnd.FindSubmatch(text)
	if match == nil {
		return Harmless
	}
	// 0 is no action, and 5 one for the IMEX domain, which is not this GPU's trouble.
	if action := string(match[1]); action == "0" || action == "5" {
		return Retracted
	}
	return Fatal
}
