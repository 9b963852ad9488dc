#pragma once

#include <treadle/treadle.hpp>

namespace treadle::tool {

/// The command line, parsed. Each command reads its own part.
struct Arguments {
  std::filesystem::path model;
  Options options;
  std::vector<std::string> inputs;

  std::filesystem::path output;

  std::vector<std::string> sizes;
  int runs = 0;
  bool profile = false;

  bool graph = false;
  bool groups = false;
  bool kernels = false;
  std::filesystem::path save;
};

void list_devices();
void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void inspect(const Arguments& arguments);

/// Reads arguments of the forms NAME=FILE.npy, FILE.npy and FILE.npz.
Tensors read_inputs(const Model& model, const std::vector<std::string>& specifications);

}  // namespace treadle::tool
