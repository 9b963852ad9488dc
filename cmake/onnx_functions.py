"""Writes a C file that holds the bodies by which ONNX defines some of its ops, as one serialised model."""

import sys
from pathlib import Path

import onnx

newest = {x.name: x for x in sorted(onnx.defs.get_all_schemas(), key=lambda x: x.name) if not x.domain}
model = onnx.ModelProto()
for schema in newest.values():
    if schema.has_function:
        function = model.functions.add()
        function.CopyFrom(schema.function_body)
        defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
        function.attribute_proto.extend(defaults)
data = model.SerializeToString()
Path(sys.argv[1]).write_text(
    f"const char onnx_functions[] = {{{','.join(f'(char){byte}' for byte in data)}}};\n"
    f"const unsigned onnx_functions_size = {len(data)};\n"
)
