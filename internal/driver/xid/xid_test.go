package xid

import (
	"fmt"
	"strings"
	"testing"
)

const gpu = "NVRM: Xid (PCI:0000:3b:00): "

var lines = map[string]Event{
	gpu + "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.":                                                      whole(Fatal, 79),
	gpu + "119, pid=7, name=smi, Timeout after 6s of waiting for RPC response from GPU0 GSP!":                                     whole(Fatal, 119),
	gpu + "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)":                                          whole(Fatal, 154),
	gpu + "154, GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)":                                                   whole(Retracted, 154),
	gpu + "154, GPU recovery action changed from 0x0 (None) to 0x5 (Recover IMEX Domain)":                                         whole(Retracted, 154),
	gpu + "94, pid=7, name=a, Contained: SM (0x1). RST: No, D-RST: Yes":                                                           whole(Fatal, 94),
	"NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 79, GPU has fallen off the bus.":                                                        whole(Fatal, 79),
	"NVRM: Xid (PCI:0000:3b:00 GPU-I:09 GPU-CI:00): 48, pid=7, name=a, An uncorrectable error":                                    {Fatal, Place{"0000:3b:00.0", 9}, 48},
	"NVRM: Xid (PCI:10000:3b:00): 48, An uncorrectable error":                                                                     {Fatal, Place{"10000:3b:00.0", WholeGPU}, 48},
	"NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.":                                                                         whole(Fatal, 79),
	"NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x22:0x56:762)":                                                               whole(Unstarted, 0),
	"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build":                                           {Kind: Loaded},
	`NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:20b0) installed in this system has\x0aNVRM: fallen off the bus and`: whole(Fatal, 79),

	gpu + "13, pid=7, name=a, Graphics Exception":                             {},
	gpu + "31, pid=7, name=a, Ch 00000008, intr 00000000. MMU Fault":          {},
	gpu + "32, pid=7, name=a, Channel ID 00000008 intr0 00040000":             {},
	gpu + "45, pid=7, name=a, Ch 00000008 caused by previous Xid 79":          {},
	gpu + "63, Row Remapper: New row marked for remapping":                    {},
	gpu + "94, pid=7, name=a, Contained: SM (0x1). RST: No, D-RST: No":        {},
	gpu + "109, pid=7, name=a, Ch 00000008, errorString CTX SWITCH TIMEOUT":   {},
	gpu + `13, pid=7, name=\x0a` + gpu + "79, , Graphics Exception":           {},
	"NVRM: loading N[7]: segfault at 0 ip 0 sp 0 error 4 in " + gpu + "79, x": {},
	gpu + "79, IN=lo OUT= SRC=127.0.0.1 DST=127.0.0.1 LEN=84 TOS=0x00":        {},
	gpu + "79, name=IN= OUT=eth0 ARP HTYPE=1 PTYPE=0x0800 OPCODE=1":           {},
}

func whole(kind Kind, code Code) Event { return Event{kind, Place{"0000:3b:00.0", WholeGPU}, code} }

func TestDriversLines(t *testing.T) {
	for line, want := range lines {
		if got := Parse([]byte(line)); got != want {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for line := range lines {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		if event := Parse(line); strings.Trim(event.BusID, "0123456789abcdef:.") != "" || event.GPUInstance < WholeGPU || event.Code < 0 {
			t.Errorf("got %+v", event)
		}
	})
}

func FuzzNameOfAProcessChangesNothing(f *testing.F) {
	for _, name := range []string{"NVRM: Xid (PCI:", "\nNVRM: loading ", "): 79, ", "IN= OUT= MAC=", "IN= OUT= DST=a", "RST: Yes", "to 0x0 (None)"} {
		f.Add([]byte(name))
	}
	f.Fuzz(func(t *testing.T, name []byte) {
		escaped := ""
		for _, c := range name[:min(len(name), 15)] {
			if c < ' ' || c > '~' || c == '\\' {
				escaped += fmt.Sprintf(`\x%02x`, c)
			} else {
				escaped += string(c)
			}
		}
		for line, want := range lines {
			if named := strings.Replace(line, "name=a,", "name="+escaped+",", 1); Parse([]byte(named)) != want {
				t.Errorf("%s: got %+v", named, Parse([]byte(named)))
			}
		}
		if got := Parse([]byte(escaped + "[7]: segfault at 0")); got != (Event{}) {
			t.Errorf("got %+v", got)
		}
	})
}
