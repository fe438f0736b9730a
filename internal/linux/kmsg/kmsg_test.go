package kmsg

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func open(t testing.TB, content string) *Log {
	host, err := rootfs.Open(New(t, Files{"dev/kmsg": content}))
	Must(t, err)
	defer host.Close()
	log, err := Open(host)
	Must(t, err)
	t.Cleanup(log.Close)
	return log
}

func TestOnlyTheKernelsOwnRecordsCount(t *testing.T) {
	var got []string
	open(t, "4,1,5,-;one;two\n SUBSYSTEM=4,2,5,-;pci\n12,3,5,-;a program's\n0,4,5,c,caller=T1;three\n").Drain(func(record Record) {
		got = append(got, fmt.Sprintf("%d %s", record.Sequence, record.Text))
	})
	if fmt.Sprint(got) != "[1 one;two 4 three]" {
		t.Errorf("got %q", got)
	}
}

func TestFloodIsReadAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := open(t, strings.Repeat("4,1,5,-;x\n", recordBurst+2*recordRate))
		for _, want := range []int{recordBurst, recordRate, recordRate, 0} {
			count := 0
			if log.Drain(func(Record) { count++ }); count != want {
				t.Errorf("got %d records, want %d", count, want)
			}
			time.Sleep(time.Second)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("4,1,5,-;text\n"))
	f.Fuzz(func(t *testing.T, line []byte) {
		if record, ok := Parse(line); ok && (!bytes.Contains(line, record.Text) || !strings.Contains("01234567,", string(bytes.TrimLeft(line, "0")[:1]))) {
			t.Errorf("got %+v", record)
		}
	})
}
