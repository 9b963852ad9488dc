// Turns values into JSON documents and back. A struct has one function, `fields(io, x)`, for both ways,
// in its own namespace.
#pragma once

#include <nlohmann/json.hpp>

#include "base/check.hpp"
#include "base/scalar.hpp"
#include "base/sym.hpp"
#include "file/container.hpp"
#include "file/soundness.hpp"

#define TREADLE_FIELD(name) io(#name, x.name)
#define TREADLE_SPARSE(name) io.sparse(#name, x.name)

namespace treadle {

void fields(auto& io, Scalar& x) {
  DType dtype = x.dtype();
  auto bits = static_cast<int64_t>(x.words());
  io("dtype", dtype);
  io("bits", bits);
  x = is_float(dtype) ? Scalar::of_float(dtype, std::bit_cast<double>(bits)) : Scalar::of_int(dtype, bits);
}

}  // namespace treadle

namespace treadle::file {

/// Runs `body`, which reads a file's JSON.
template <class Body>
auto reading(Body body) {
  try {
    return body();
  } catch (const Json::exception& error) {
    fail("the file is malformed: {}", error.what());
  }
}

using Names = std::vector<std::string_view>;

/// The name of each value of an enumeration. A file holds these, so the numbers may change. See names.cpp.
template <class E>
const Names& names_of();

class Encoder {
 public:
  static constexpr bool kReads = false;

  explicit Encoder(BlobWriter& blobs) : blobs_(blobs) {}

  template <class T>
  Json document(T& root) {
    Json json = encode(root);
    json["expressions"] = std::move(expressions_);
    return json;
  }

  template <class T>
  void operator()(const char* name, T& x) {
    Json json = encode(x);
    (*object_)[name] = std::move(json);
  }
  template <class T>
  void operator()(const char* name, std::optional<T>& x) {
    if (x) (*this)(name, *x);
  }
  /// A field that is left out where it is zero or empty.
  template <class T>
  void sparse(const char* name, T& x) {
    if (x != T{}) (*this)(name, x);
  }
  /// Long text, which is a blob.
  void text(const char* name, const std::string& x, Section section = Section::Code) {
    (*object_)[name] = blobs_.add(Bytes::copy_of(std::as_bytes(std::span(x))), section);
  }
  /// A document of its own, which is a blob.
  template <class T>
  void nested(const char* name, T& x) {
    text(name, Encoder(blobs_).document(x).dump(), Section::Documents);
  }

 private:
  template <class T>
  Json encode(T& x) {
    if constexpr (std::is_enum_v<T>) {
      return names_of<T>()[std::to_underlying(x)];
    } else if constexpr (std::integral<T> || std::same_as<T, std::string> ||
                         std::same_as<T, std::vector<bool>>) {
      return x;
    } else if constexpr (std::same_as<T, Sym>) {
      return expression(x);
    } else if constexpr (std::same_as<T, Bytes>) {
      return blobs_.add(x, Section::Data);
    } else if constexpr (requires { typename T::mapped_type; }) {
      Json object = Json::object();
      for (auto& [key, value] : x) object[key] = encode(value);
      return object;
    } else if constexpr (std::ranges::range<T>) {
      Json list = Json::array();
      for (auto& item : x) list.push_back(encode(item));
      return list;
    } else {
      Json object = Json::object();
      Json* const outer = std::exchange(object_, &object);
      fields(*this, x);
      object_ = outer;
      return object;
    }
  }

  Json expression(const Sym& value);

  BlobWriter& blobs_;
  Json* object_ = nullptr;
  Json expressions_ = Json::array();
  std::map<Sym, std::size_t> places_;
};

class Decoder {
 public:
  static constexpr bool kReads = true;
  using Blobs = std::shared_ptr<const std::vector<Bytes>>;

  explicit Decoder(Blobs blobs) : blobs_(std::move(blobs)) {}

  template <class T>
  T document(const Json& json) {
    for (const Json& entry : list(json.at("expressions"))) add_expression(entry);
    T root{};
    decode(json, root);
    return root;
  }

  template <class T>
  void operator()(const char* name, T& x) {
    decode(object_->at(name), x);
  }
  template <class T>
  void operator()(const char* name, std::optional<T>& x) {
    if (object_->contains(name)) (*this)(name, x.emplace());
  }
  template <class T>
  void sparse(const char* name, T& x) {
    if (object_->contains(name)) (*this)(name, x);
  }
  void text(const char* name, std::string& x) {
    const Bytes& bytes = blob(object_->at(name));
    x.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  /// A function that decodes the document.
  template <class T>
  std::function<T()> nested(const char* name) {
    return [blobs = blobs_, bytes = blob(object_->at(name))] {
      return reading([&] { return Decoder(blobs).document<T>(Json::parse(bytes.span())); });
    };
  }

 private:
  struct Expression {
    Sym value;
    int depth = 0;
    int64_t size = 0;  // Written out in full.
  };

  static const Json::array_t& list(const Json& json) { return json.get_ref<const Json::array_t&>(); }

  template <std::integral T>
  static T integer(const Json& json) {
    expect(json.is_number_integer() && std::in_range<T>(json.get<int64_t>()), "an integer");
    return json.get<T>();
  }

  template <class T>
  void decode(const Json& json, T& x) {
    if constexpr (std::is_enum_v<T>) {
      const auto found = std::ranges::find(names_of<T>(), json.get<std::string>());
      expect(found != names_of<T>().end(), "a name that this version knows");
      x = static_cast<T>(found - names_of<T>().begin());
    } else if constexpr (std::same_as<T, bool> || std::same_as<T, std::string> ||
                         std::same_as<T, std::vector<bool>>) {
      json.get_to(x);
    } else if constexpr (std::integral<T>) {
      x = integer<T>(json);
    } else if constexpr (std::same_as<T, Sym>) {
      x = expression(json).value;
    } else if constexpr (std::same_as<T, Bytes>) {
      x = blob(json);
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) decode(value, x[key]);
    } else if constexpr (requires { x.emplace_back(); }) {
      for (const Json& item : list(json)) decode(item, x.emplace_back());
    } else if constexpr (std::ranges::range<T>) {
      for (std::size_t i = 0; i < x.size(); ++i) decode(json.at(i), x[i]);
    } else {
      const Json* const outer = std::exchange(object_, &json);
      fields(*this, x);
      object_ = outer;
    }
  }

  const Bytes& blob(const Json& number) const;
  Expression expression(const Json& json) const;
  void add_expression(const Json& entry);

  Blobs blobs_;
  const Json* object_ = nullptr;
  std::vector<Expression> expressions_;
};

}  // namespace treadle::file
