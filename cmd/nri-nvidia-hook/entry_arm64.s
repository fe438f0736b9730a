#include "textflag.h"

#define SYS_getrlimit 163
#define SYS_setrlimit 164
#define SYS_sched_setscheduler 119
#define RLIMIT_NOFILE 7
#define SCHED_BATCH 3

// The calls' structures lie below the stack pointer, which must reach the runtime unchanged.
TEXT ·entry(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $RLIMIT_NOFILE, R0
	SUB  $16, RSP, R1
	MOVD $SYS_getrlimit, R8
	SVC
	CBNZ R0, batch
	MOVD $3, R2
	MOVD R2, (R1) // rlim_cur
	MOVD $RLIMIT_NOFILE, R0
	MOVD $SYS_setrlimit, R8
	SVC

batch:
	MOVD $0, R0 // this thread
	MOVD $SCHED_BATCH, R1
	SUB  $16, RSP, R2
	MOVD ZR, (R2) // sched_priority
	MOVD $SYS_sched_setscheduler, R8
	SVC
	JMP  _rt0_arm64_linux(SB)
