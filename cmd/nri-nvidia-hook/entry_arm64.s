#include "textflag.h"

#define SYS_getrlimit 163
#define SYS_setrlimit 164
#define SYS_sched_setscheduler 119
#define RLIMIT_NOFILE 7
#define SCHED_BATCH 3
#define GOMAXPRO 0x4f525058414d4f47 // those eight letters

// The stack has argc, argv, nil, envp, nil. The calls' structures go below it, as the runtime needs it unchanged.
TEXT ·entry(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $0, R0 // this thread
	MOVD $SCHED_BATCH, R1
	SUB  $16, RSP, R2
	MOVD ZR, (R2) // sched_priority
	MOVD $SYS_sched_setscheduler, R8
	SVC

	MOVD RSP, R1
	MOVD (R1), R0
	ADD  R0<<3, R1
	LDP  16(R1), (R0, R1) // envp[0] and envp[1]
	CBZ  R0, runtime
	CBNZ R1, runtime
	MOVD (R0), R0
	MOVD $GOMAXPRO, R1
	CMP  R0, R1
	BNE  runtime

	MOVD $RLIMIT_NOFILE, R0
	SUB  $16, RSP, R1
	MOVD $SYS_getrlimit, R8
	SVC
	CBNZ R0, runtime
	MOVD $3, R2
	MOVD R2, (R1) // rlim_cur
	MOVD $RLIMIT_NOFILE, R0
	MOVD $SYS_setrlimit, R8
	SVC

runtime:
	JMP _rt0_arm64_linux(SB)
