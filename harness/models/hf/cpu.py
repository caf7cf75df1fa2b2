"""Speed-ups that apply on the CPU only."""

from torch import Tensor, nn

FEW_ROWS = range(2, 97)


class FewRowsLinear(nn.Linear):
    """The same product, transposed. With few rows, BLAS then streams the weights instead of repacking them."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) not in FEW_ROWS:
            return super().forward(input)
        output = (self.weight @ rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return output if self.bias is None else output.add_(self.bias)


def speed_up_decoding(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_cpu:
            module.__class__ = FewRowsLinear
