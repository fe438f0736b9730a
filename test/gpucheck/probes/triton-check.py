"""Compiles and runs a Triton kernel, for which Triton links against libcuda. Exits with 77 if there is no Triton."""
import importlib.util
import sys

if not (importlib.util.find_spec("triton") and importlib.util.find_spec("torch")):
    sys.exit(77)

import torch
import triton
import triton.language as tl

if not torch.version.cuda:
    sys.exit(77)


@triton.jit
def squares(out, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    tl.store(out + i, i * i)


result = torch.zeros(256, dtype=torch.int32, device="cuda")
squares[(1,)](result, SIZE=256)
if result.tolist() != [i * i for i in range(256)]:
    sys.exit("the kernel's results are wrong")
print("Triton", triton.__version__, "compiled and ran a kernel")
