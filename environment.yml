# Native tools and libraries of a checkout. Python packages are pinned in pyproject.toml.
channels:
  - conda-forge
dependencies:
  - python=3.14  # ONNX Runtime, which the tests compare with, has no build for 3.15.
  - uv=0.12.21
  - gxx_linux-64=16.2.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - cli11=2.7.2
  - fmt=12.2.0
  - gtest=1.18.0
  - libprotobuf=7.35.1
  - xxhash=0.8.3
  - libvulkan-headers=1.4.341.0
  - libvulkan-loader=1.4.341.0
  - vulkan-memory-allocator=3.3.0
  - vulkan-validation-layers=1.4.341.0
  - mesa-lavapipe=26.2.3
  - spirv-headers=1.4.350.0
  - spirv-tools=2026.2
  - miniz=3.1.1
  - nlohmann_json=3.12.0
  - onnxruntime-cpp=1.24.2=*cpu  # For its headers. Later builds bring CUDA, and ONNX Runtime keeps each API.
