"""Writes a C file that holds the bodies by which ONNX defines some of its ops, as one serialised model.
Each op's are oldest first, with the opset that brought them as their overload."""

import sys
from pathlib import Path

import onnx

model = onnx.ModelProto()
for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda x: (x.name, x.since_version)):
    if schema.has_function and not schema.domain:
        function = model.functions.add()
        function.CopyFrom(schema.function_body)
        function.overload = str(schema.since_version)
        defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
        function.attribute_proto.extend(defaults)
data = model.SerializeToString()
Path(sys.argv[1]).write_text(
    f"const char onnx_functions[] = {{{','.join(f'(char){byte}' for byte in data)}}};\n"
    f"const unsigned onnx_functions_size = {len(data)};\n"
)
