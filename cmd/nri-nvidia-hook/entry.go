package main

// entry is where the kernel starts the program, if it is linked with -E main.entry. It turns off two habits
// of Go's runtime that no setting reaches, and then starts that. If a call fails, the hook is only slower.
//
// The runtime's monitor thread wakes every 0.1 ms in a young program, and takes the CPU from a working
// thread. Under SCHED_BATCH, which all threads inherit, waking is no reason to preempt.
//
// The runtime looks for its CPU quota in /proc/self/mountinfo even if GOMAXPROCS is set, which takes longer
// with each mount on the node. With a soft limit of three open files it gives up at once, and package syscall
// then raises the limit, as in every Go program. A timer before that would fail to open its poller, and
// GOMEMLIMIT can start one. So this is done only if GOMAXPROCS is the whole environment, as in our edits.
// A child process would get the low limit back; the hook starts none.
func entry() //nolint:unused // only the linker names it
