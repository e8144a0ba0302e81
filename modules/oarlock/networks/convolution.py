"""A convolution whose gradient is quick inside a loop.

XLA's fast CPU kernel takes only channels-last arrays. It rearranges the convolutions of JAX's own gradient to suit,
but not within a loop, which is where all updates run.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
from jax import Array

_LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(channels: int, size: int, stride: int = 1, pad: int = 0, **options: Any) -> nn.Conv:
    """A `flax.linen.Conv` with a square kernel, for images [batch, height, width, channels].

    Within an update on a CPU, its gradient is several times quicker than that of Flax's own layer. `pad` zeros are
    added on each side, and `options`, such as `kernel_init`, go to Flax.
    """

    def convolve(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        return _convolve(x, kernel, stride, pad)

    return nn.Conv(channels, (size, size), stride, pad, conv_general_dilated=convolve, **options)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Array, kernel: Array, stride: int, pad: int) -> Array:
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), [(pad, pad)] * 2, dimension_numbers=_LAYOUT)


def _forward(x: Array, kernel: Array, stride: int, pad: int) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(x, kernel, stride, pad), (x, kernel)


def _backward(stride: int, pad: int, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (x, kernel), spread = saved, (stride, stride)
    size = len(kernel)
    unused = [(side + 2 * pad - size) % stride for side in x.shape[1:3]]  # rows and columns that no window reached
    borders = [(size - 1 - pad, size - 1 - pad + more) for more in unused]
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    of_x = jax.lax.conv_general_dilated(gradient, mirrored, (1, 1), borders, spread, None, _LAYOUT)
    # For the kernel's gradient, the batch and the channels change roles.
    inputs = x.swapaxes(0, 3), gradient.transpose(1, 2, 0, 3)
    of_kernel = jax.lax.conv_general_dilated(*inputs, (1, 1), [(pad, pad)] * 2, None, spread, _LAYOUT)
    return of_x, of_kernel[:, :size, :size].transpose(1, 2, 0, 3)


_convolve.defvjp(_forward, _backward)
