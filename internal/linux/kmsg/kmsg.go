// Package kmsg follows the kernel's log from its oldest record, without ever waiting for it.
package kmsg

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	Path = "/dev/kmsg"
	// bufferSize is twice the longest record, which the kernel gives only whole.
	bufferSize = 16 << 10
	// A flood gets this many records a second, after a burst that covers a full log of 16 MiB.
	recordRate, recordBurst = 20_000, 200_000
	// levels is how many priorities a facility has. The kernel's facility is 0, and it lets no program use that.
	levels = 8
)

// Record is one message of the kernel's own.
type Record struct {
	Sequence uint64
	// Text has all but printable ASCII as \xNN, so it is one line. It holds until the next record.
	Text []byte
}

// Log is for one goroutine. It pins no module.
type Log struct {
	fd     int
	lines  *bufio.Reader
	budget *rate.Limiter
}

func Open(host *rootfs.Root) (*Log, error) {
	log := &Log{budget: rate.NewLimiter(recordRate, recordBurst)}
	err := host.WithHandle(Path, func(handle int) (err error) {
		log.fd, err = unix.Open(rootfs.ProcPath(handle), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	log.lines = bufio.NewReaderSize(descriptor(log.fd), bufferSize)
	return log, nil
}

func (l *Log) Close() { _ = unix.Close(l.fd) }

// Drain passes on the records that have come since its last call. overrun is set if the kernel overwrote some first.
func (l *Log) Drain(each func(Record)) (overrun bool) {
	now, count := time.Now(), 0
	defer func() { l.budget.AllowN(now, count) }()
	for allowed := int(l.budget.TokensAt(now)); count < allowed; count++ {
		line, err := l.lines.ReadSlice('\n')
		if errors.Is(err, unix.EPIPE) {
			overrun = true
		} else if err != nil {
			break
		} else if record, ok := Parse(line); ok {
			each(record)
		}
	}
	return overrun
}

// Parse reads "PRIORITY,SEQUENCE,…;TEXT". It is false for what a program has written, and for a record's further lines.
func Parse(line []byte) (Record, bool) {
	header, text, found := bytes.Cut(line, []byte(";"))
	priority, header, _ := bytes.Cut(header, []byte(","))
	digits, _, _ := bytes.Cut(header, []byte(","))
	level, levelErr := strconv.ParseUint(string(priority), 10, 16)
	sequence, sequenceErr := strconv.ParseUint(string(digits), 10, 64)
	return Record{sequence, bytes.TrimSuffix(text, []byte("\n"))}, found && levelErr == nil && sequenceErr == nil && level < levels
}

// descriptor gives EAGAIN at the end, where an os.File would wait.
type descriptor int

func (d descriptor) Read(buffer []byte) (int, error) {
	n, err := unix.Read(int(d), buffer)
	if n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}
