"""Two encodings of one table side by side, for a model whose members take different features."""

from kernmill.data.encoding.table import TableEncoder

JointEncoder = TableEncoder.joined
