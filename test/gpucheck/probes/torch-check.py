"""Multiplies matrices with PyTorch on the GPU. Exits with 77 if there is no PyTorch for CUDA."""
import importlib.util
import sys

if not importlib.util.find_spec("torch"):
    sys.exit(77)

import torch

if not torch.version.cuda:
    sys.exit(77)

# Small whole numbers, so that the product is exact in any precision.
matrix = (torch.arange(64 * 64) % 5).reshape(64, 64).float()
on_gpu = matrix.to("cuda")
if not torch.equal((on_gpu @ on_gpu).cpu(), matrix @ matrix):
    sys.exit("the GPU's product differs from the CPU's")
print("PyTorch", torch.__version__, "multiplied matrices on", torch.cuda.get_device_name())
