"""Tensors on a simulated device: each operation on one is queued on the current stream."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU = torch.device("cpu")
_GIVES_THE_HOST_A_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class DeviceTensor(torch.Tensor):
    """To PyTorch's C++ it is on the CPU, so autograd works without a driver. `content` is what the device holds now."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda, is_cpu = True, False

    def __new__(cls, cuda, allocation, content):
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset(), "dtype": content.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, content.shape, **layout)
        tensor.simulation, tensor.allocation, tensor.content = cuda, allocation, content
        return tensor

    @classmethod
    def like(cls, cuda, model, device):
        """Allocated on the current stream, and not written yet."""
        model = torch.empty_like(model)
        allocation = cuda.memory_of(device).allocate(max(8, model.nbytes), cuda.current_stream(device))
        storage = torch.from_numpy(allocation.block).untyped_storage()
        return cls(cuda, allocation, model.set_(storage, 0, model.shape, model.stride()))

    @property
    def device(self):
        return self.allocation.stream.device

    def data_ptr(self):
        return self.content.data_ptr()

    def record_stream(self, stream):
        self.allocation.record_stream(stream)

    def tolist(self):
        return _download(self).tolist()

    def numpy(self):
        raise TypeError(f"can't convert {self.device} device type tensor to numpy")

    def __repr__(self):
        return f"tensor of shape {tuple(self.shape)} on {self.device}"

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        if operation is aten.copy_.default and not all(isinstance(each, cls) for each in arguments[:2]):
            return _copy(*arguments, **keywords or {})
        return _dispatch(operation, arguments, keywords or {})


def _dispatch(operation, arguments, keywords):
    tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
    first = next(tensor for tensor in tensors if isinstance(tensor, DeviceTensor))
    if len(devices := {str(tensor.device) for tensor in tensors if tensor.is_cuda or tensor.dim()}) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {sorted(devices)}")
    cuda, stream = first.simulation, first.simulation.current_stream(first.device)
    contents, named_contents = tree_map_only(DeviceTensor, lambda tensor: tensor.content, (arguments, keywords))

    def run():
        return operation(*contents, **named_contents)

    if operation.is_view:
        views = run()
        with torch.inference_mode(first.is_inference()):
            return tree_map_only(torch.Tensor, lambda view: DeviceTensor(cuda, first.allocation, view), views)
    if operation._schema.is_mutable:
        stream.submit(run)
        return keywords.get("out", arguments[0]) if operation._schema.returns else None
    if _GIVES_THE_HOST_A_VALUE & set(operation.tags):
        stream.synchronize()
        models = run()
    else:  # the values are not there yet, and zeros give the same shapes
        zeros, named_zeros = tree_map_only(torch.Tensor, torch.zeros_like, (contents, named_contents))
        models = operation(*zeros, **named_zeros)
    results = tree_map_only(torch.Tensor, lambda model: DeviceTensor.like(cuda, model, first.device), models)
    places = [result.content if isinstance(result, DeviceTensor) else None for result in tree_leaves(results)]

    def write():
        for place, value in zip(places, tree_leaves(run()), strict=True):
            if place is not None:
                place.copy_(value)

    stream.submit(write)
    return results


def _download(tensor):
    tensor.simulation.current_stream(tensor.device).synchronize()
    return tensor.content.clone()


def _copy(target, source, non_blocking=False):
    """Between the host and a device. Pinned memory is read when the stream gets there, and any other at once."""
    if isinstance(source, DeviceTensor):
        return target.copy_(_download(source))
    cuda, place = target.simulation, target.content
    staged = source if cuda.pinned.holds(source) else source.detach().clone()
    stream = cuda.current_stream(target.device)
    stream.submit(lambda: place.copy_(staged))
    if not non_blocking:
        stream.synchronize()
    return target


class Placement(TorchFunctionMode):
    """Takes the calls that name a device or pin memory. As any mode, it holds for one thread."""

    def __init__(self, cuda):
        super().__init__()
        self._cuda = cuda

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function is torch.Tensor.to:
            return self._to(*arguments, **keywords)
        if function is torch.Tensor.cpu:
            return self._to(arguments[0], CPU)
        if function is torch.Tensor.cuda:
            return self._to(arguments[0], *arguments[1:] or ["cuda"], **keywords)
        if function is torch.Tensor.pin_memory:
            return self._pinned(arguments[0])
        if function is torch.Tensor.is_pinned:
            return self._cuda.pinned.holds(arguments[0])
        if keywords.get("pin_memory"):
            return self._pinned(function(*arguments, **keywords | {"pin_memory": False}))
        device = keywords.get("device")
        if device is not None and torch.device(device).type == "cuda" and function is not torch._C._nn._parse_to:
            made = function(*arguments, **keywords | {"device": CPU})
            if function is torch.empty:
                return DeviceTensor.like(self._cuda, made, device)
            return self._to(made, device, non_blocking=function not in (torch.tensor, torch.as_tensor))
        return function(*arguments, **keywords)

    def _pinned(self, tensor):
        self._cuda.initialise()
        return tensor if self._cuda.pinned.holds(tensor) else self._cuda.pinned.pin(tensor)

    def _to(self, tensor, *arguments, copy=False, **keywords):
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*arguments, **keywords)
        if arguments and isinstance(arguments[0], DeviceTensor):
            device = arguments[0].device
        converted = {"dtype": dtype, "memory_format": memory_format or torch.preserve_format, "copy": copy}
        if device is not None and device.type == "cuda":
            device = self._cuda.resolve(device)
        if device in (None, tensor.device):
            return tensor.to(**converted)
        on_host = _download(tensor) if isinstance(tensor, DeviceTensor) else tensor
        if device.type != "cuda":
            return on_host.to(device, **converted)
        on_host = on_host.to(**converted)
        return _copy(DeviceTensor.like(self._cuda, on_host, device), on_host, non_blocking)
