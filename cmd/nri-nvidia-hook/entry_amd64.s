#include "textflag.h"

#define SYS_getrlimit 97
#define SYS_setrlimit 160
#define SYS_sched_setscheduler 144
#define RLIMIT_NOFILE 7
#define SCHED_BATCH 3
#define GOMAXPRO 0x4f525058414d4f47 // those eight letters

// The stack has argc, argv, nil, envp, nil. The calls' structures go below it, as the runtime needs it unchanged.
TEXT ·entry(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ $0, DI // this thread
	MOVQ $SCHED_BATCH, SI
	LEAQ -16(SP), DX
	MOVQ $0, (DX) // sched_priority
	MOVQ $SYS_sched_setscheduler, AX
	SYSCALL

	MOVQ  SP, BX
	MOVQ  (BX), AX
	LEAQ  16(BX)(AX*8), BX // envp
	MOVQ  (BX), AX
	TESTQ AX, AX
	JZ    runtime
	CMPQ  8(BX), $0
	JNE   runtime
	MOVQ  $GOMAXPRO, BX
	CMPQ  (AX), BX
	JNE   runtime

	MOVQ  $RLIMIT_NOFILE, DI
	LEAQ  -16(SP), SI
	MOVQ  $SYS_getrlimit, AX
	SYSCALL
	TESTQ AX, AX
	JNZ   runtime
	MOVQ  $3, (SI) // rlim_cur
	MOVQ  $SYS_setrlimit, AX
	SYSCALL

runtime:
	JMP _rt0_amd64_linux(SB)
