// The binary encoding of every stored record and slip. docs/internals.md gives the format.
//
// A struct takes part by listing its fields once, for both directions:
//   static auto Fields(auto& self) { return std::tie(self.a, self.b); }
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

namespace tierfs {

static_assert(std::endian::native == std::endian::little, "stored numbers are little-endian");

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <typename T>
concept Record = requires(T record) {
  T::Fields(record);
};

// A number that takes a byte for each seven bits that it needs, the lowest first.
struct Short {
  uint64_t value = 0;
};

class Encoder {
 public:
  explicit Encoder(std::string& out) : out_(out) {}

  void Put(const Scalar auto& value) {
    out_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  template <Record T>
  void Put(const T& record) {
    std::apply([&](const auto&... fields) { (Put(fields), ...); }, T::Fields(record));
  }
  void Put(Short number) {
    for (; number.value >= 0x80; number.value >>= 7) out_ += static_cast<char>(number.value | 0x80);
    out_ += static_cast<char>(number.value);
  }
  void Put(std::chrono::nanoseconds duration) { Put(duration.count()); }
  void Put(std::chrono::steady_clock::time_point instant) { Put(instant.time_since_epoch()); }
  void Put(const std::string& bytes) {
    Put(static_cast<uint32_t>(bytes.size()));
    out_ += bytes;
  }
  template <typename T>
  void Put(const std::optional<T>& value) {
    Put(value.has_value());
    if (value) Put(*value);
  }
  template <typename T>
  void Put(const std::vector<T>& items) {
    Put(static_cast<uint32_t>(items.size()));
    for (const T& item : items) Put(item);
  }
  void Put(const std::map<std::string, std::string>& items) {
    Put(static_cast<uint32_t>(items.size()));
    for (const auto& [key, value] : items) {
      Put(key);
      Put(value);
    }
  }

 private:
  std::string& out_;
};

// Reading past the end clears ok() and yields zeros.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  bool done() const { return rest_.empty(); }

  template <typename T>
  T Take() {
    T value{};
    Get(value);
    return value;
  }

  template <typename T>
  void TakeInto(T& value) {
    value = Take<T>();
  }

  std::string_view Bytes(size_t count) {
    ok_ = ok_ && count <= rest_.size();
    const std::string_view bytes = rest_.substr(0, ok_ ? count : 0);
    rest_.remove_prefix(ok_ ? count : rest_.size());
    return bytes;
  }

 private:
  void Get(Scalar auto& value) {
    const std::string_view bytes = Bytes(sizeof(value));
    if (ok_) std::memcpy(&value, bytes.data(), sizeof(value));
  }
  template <Record T>
  void Get(T& record) {
    std::apply([&](auto&... fields) { (Get(fields), ...); }, T::Fields(record));
  }
  void Get(Short& number) {
    number = {};
    for (unsigned shift = 0, byte = 0x80; byte >= 0x80 && shift < 64; shift += 7) {
      byte = Take<uint8_t>();
      number.value |= uint64_t{byte & 0x7f} << shift;
    }
  }
  void Get(std::chrono::nanoseconds& duration) {
    duration = std::chrono::nanoseconds(Take<int64_t>());
  }
  void Get(std::chrono::steady_clock::time_point& instant) {
    instant = std::chrono::steady_clock::time_point(Take<std::chrono::nanoseconds>());
  }
  void Get(std::string& bytes) { bytes = Bytes(Take<uint32_t>()); }
  template <typename T>
  void Get(std::optional<T>& value) {
    if (Take<uint8_t>() != 0) value = Take<T>();
  }
  template <typename T>
  void Get(std::vector<T>& items) {
    for (auto count = Take<uint32_t>(); count > 0 && ok_; --count) items.push_back(Take<T>());
  }
  void Get(std::map<std::string, std::string>& items) {
    for (auto count = Take<uint32_t>(); count > 0 && ok_; --count) {
      Get(items[Take<std::string>()]);
    }
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace tierfs
