package main

// entry is where the kernel starts the program, if it is linked with -E main.entry. It turns off two habits
// of Go's runtime that no setting reaches, and then starts that. If a call fails, the hook is only slower.
//
// The runtime looks for its CPU quota in /proc/self/mountinfo, which takes longer with each mount on the
// node. With a soft limit of three open files it gives up at once. Package syscall then raises that
// limit to the hard one, as it does in every Go program.
//
// The runtime's monitor thread wakes every 0.1 ms in a young program, and takes the CPU from a working
// thread. Under SCHED_BATCH, which all threads inherit, waking is no reason to preempt.
func entry()
