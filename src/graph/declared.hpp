#pragma once

#include "base/shape.hpp"

namespace treadle {

/// A tensor as a model declares it. Each extent of an input is a constant or one named size.
struct Declared {
  std::string name;
  DType dtype;
  Shape shape;
};

}  // namespace treadle
