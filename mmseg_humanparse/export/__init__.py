"""Writing models as ONNX, int8 or packed files, and importing SCHP's."""
