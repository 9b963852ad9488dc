#pragma once

#include <bit>
#include <treadle/kernel.hpp>

namespace treadle::tool {

/// An element of a BF16 tensor. Making one truncates.
struct Bfloat {
  explicit Bfloat(float value) : bits(std::bit_cast<std::uint32_t>(value) >> 16) {}
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

/// The command line, parsed. Each command reads its own part.
struct Arguments {
  std::filesystem::path model;
  Options options;
  std::vector<std::string> inputs;

  std::filesystem::path output;

  std::vector<std::string> sizes;
  int runs = 0;
  bool profile = false;
  std::filesystem::path trace;

  std::vector<std::string> targets;
  bool decoder = false;
  int context = 0;
  std::string dtype;
  std::string quantize;

  TranslateOptions translation;

  std::string target;
  bool graph = false;
  bool groups = false;
  bool kernels = false;
  std::filesystem::path save;
};

void list_devices();
void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void compile(const Arguments& arguments);
void inspect(const Arguments& arguments);

/// Replaces this process with the Python package's command.
[[noreturn]] void hand_to_python(const std::vector<std::string>& arguments);
void write_file(const std::filesystem::path& path, std::string_view content);

/// Reads arguments of the forms NAME=FILE.npy, FILE.npy and FILE.npz.
Tensors read_inputs(const Model& model, const std::vector<std::string>& specifications);

}  // namespace treadle::tool
