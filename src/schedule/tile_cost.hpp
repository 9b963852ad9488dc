#pragma once

#include "schedule/tile_choice.hpp"

namespace treadle::schedule {

/// A product's microseconds with these tiles, with each dynamic size at `typical`.
/// It serves to rank tiles, and leaves out what they all pay.
double expected_time(const ProductTiles& tiles, const ProductSize& size, int64_t typical, int cores);

}  // namespace treadle::schedule
