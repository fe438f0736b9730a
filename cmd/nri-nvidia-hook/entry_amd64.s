#include "textflag.h"

#define SYS_getrlimit 97
#define SYS_setrlimit 160
#define SYS_sched_setscheduler 144
#define RLIMIT_NOFILE 7
#define SCHED_BATCH 3

// The calls' structures lie below the stack pointer, which must reach the runtime unchanged.
TEXT ·entry(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ  $RLIMIT_NOFILE, DI
	LEAQ  -16(SP), SI
	MOVQ  $SYS_getrlimit, AX
	SYSCALL
	TESTQ AX, AX
	JNZ   batch
	MOVQ  $3, (SI) // rlim_cur
	MOVQ  $SYS_setrlimit, AX
	SYSCALL

batch:
	MOVQ $0, DI // this thread
	MOVQ $SCHED_BATCH, SI
	LEAQ -16(SP), DX
	MOVQ $0, (DX) // sched_priority
	MOVQ $SYS_sched_setscheduler, AX
	SYSCALL
	JMP  _rt0_amd64_linux(SB)
