package deviceplugin

// When any connection of a resource ends, a kubelet before 1.37 drops the one that it uses, even if that is a newer plugin's,
// and fails each GPU pod that it admits until that has registered again. So a daemon that ends leaves its connections to its
// successor, which keeps them open and silent. This can go once no such kubelet is supported.

import (
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"
)

const (
	// handoverTimeout is within a pod's grace period.
	handoverTimeout = 7 * time.Second
	// lastCallsTime is for a call that the kubelet began before it knew the successor.
	lastCallsTime = 300 * time.Millisecond
	// maxInherited is what one message can carry. There is one more for each upgrade, until the kubelet restarts.
	maxInherited = 253
)

// HandOver ends the plugin, after Run. Until one of the successors has registered, it goes on answering the kubelet.
func (p *Plugin) HandOver(successors []net.Conn) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var resources []string
	var fds []int
	add := func(resource string, conn syscall.Conn) {
		if raw, err := conn.SyscallConn(); err == nil && len(fds) < maxInherited {
			_ = raw.Control(func(fd uintptr) { resources, fds = append(resources, resource), append(fds, int(fd)) })
		}
	}
	for resource, e := range p.endpoints {
		if conn := e.conn.Load(); conn != nil {
			add(resource, conn)
		}
		for _, conn := range e.inherited {
			add(resource, conn)
		}
	}
	answers := make(chan bool, len(successors))
	for _, successor := range successors {
		defer successor.Close()
		go func() { answers <- len(fds) > 0 && bequeath(successor.(*net.UnixConn), resources, fds) }()
	}
	for range successors {
		if <-answers {
			time.Sleep(lastCallsTime)
			p.Log.Info("another instance hands out the GPUs now")
			break
		}
	}
	p.withdraw()
}

func bequeath(successor *net.UnixConn, resources []string, fds []int) (taken bool) {
	_ = successor.SetDeadline(time.Now().Add(handoverTimeout))
	_, _, err := successor.WriteMsgUnix([]byte(strings.Join(resources, " ")), unix.UnixRights(fds...), nil)
	if err == nil {
		_, err = successor.Read(make([]byte, 1))
	}
	return err == nil
}

// TakeOver answers another daemon's HandOver.
func (p *Plugin) TakeOver(predecessor net.Conn) {
	deadline := time.Now().Add(handoverTimeout)
	_ = predecessor.SetDeadline(deadline)
	inherited := receive(predecessor.(*net.UnixConn))
	for len(inherited) > 0 && !p.adopt(inherited) {
		if time.Now().After(deadline) {
			for conn := range inherited {
				conn.Close()
			}
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	_, _ = predecessor.Write([]byte{1})
	// It reads them until it hangs up.
	_ = predecessor.SetDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, predecessor)
	for conn := range inherited {
		go keepSilent(conn)
	}
}

// receive returns the resource of each connection.
func receive(predecessor *net.UnixConn) map[*os.File]string {
	text, rights := make([]byte, maxInherited*128), make([]byte, unix.CmsgSpace(maxInherited*4))
	textSize, rightsSize, _, _, err := predecessor.ReadMsgUnix(text, rights)
	if err != nil {
		return nil
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:rightsSize])
	if len(messages) == 0 {
		return nil
	}
	fds, _ := unix.ParseUnixRights(&messages[0])
	inherited, resources := map[*os.File]string{}, string(text[:textSize])
	for _, fd := range fds {
		conn := os.NewFile(uintptr(fd), "kubelet")
		inherited[conn], resources, _ = strings.Cut(resources, " ")
	}
	return inherited
}

// adopt is false until we have registered. It closes the connection of a resource that we do not have.
func (p *Plugin) adopt(inherited map[*os.File]string) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.registered {
		return false
	}
	for conn, resource := range inherited {
		if e := p.endpoints[resource]; e != nil {
			e.inherited = append(e.inherited, conn)
		} else {
			conn.Close()
		}
	}
	return true
}

// keepSilent hangs up on a call, for whose answer the kubelet would wait for ever.
func keepSilent(conn *os.File) {
	defer conn.Close()
	for frames := http2.NewFramer(io.Discard, conn); ; {
		if frame, err := frames.ReadFrame(); err != nil || frame.Header().Type == http2.FrameHeaders {
			return
		}
	}
}
