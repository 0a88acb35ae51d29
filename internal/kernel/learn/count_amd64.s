#include "go_asm.h"
#include "textflag.h"

#define FEATURE_BYTES (const_binRoom*sums__size)

// COUNT adds X0 to a feature of the group at R10, in the bin that the word at AX names.
#define COUNT(feature) \
	MOVBLZX feature(AX), BX \
	ADDL    BX, BX \
	MOVOU   (feature*FEATURE_BYTES)(R10)(BX*8), X1 \
	PADDQ   X0, X1 \
	MOVOU   X1, (feature*FEATURE_BYTES)(R10)(BX*8)

// func countRows(h histogram, packed []uint32, pulls []sums, rows []int32)
TEXT ·countRows(SB), NOSPLIT, $0-96
	MOVQ h_base+0(FP), DI
	MOVQ h_len+8(FP), R11
	MOVQ packed_base+24(FP), R8
	MOVQ pulls_base+48(FP), R9
	MOVQ rows_base+72(FP), SI
	MOVQ rows_len+80(FP), CX

row:
	DECQ  CX
	JS    done
	MOVL  (SI), AX
	ADDQ  $4, SI
	LEAQ  (AX)(AX*1), DX
	MOVOU (R9)(DX*8), X0 // the row's pull
	IMULQ R11, AX
	LEAQ  (R8)(AX*4), AX // its first word
	MOVQ  DI, R10
	MOVQ  R11, DX

group:
	COUNT(0)
	COUNT(1)
	COUNT(2)
	COUNT(3)
	ADDQ $4, AX
	ADDQ $(const_groupFeatures*FEATURE_BYTES), R10
	DECQ DX
	JNZ  group
	JMP  row

done:
	RET
