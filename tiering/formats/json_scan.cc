#include "tiering/formats/json_scan.h"

#include <nlohmann/json.hpp>
#include <string>

#include "tiering/formats/json_plain.h"

namespace tierfs::formats {
namespace {

using Json = nlohmann::json;

class Scanner final : public Json::json_sax_t {
 public:
  Scanner(std::string_view text, JsonListener& listener) : text_(text), listener_(listener) {}

  JsonShape Run() {
    const bool parsed =
        Json::sax_parse(text_.begin(), text_.end(), this, Json::input_format_t::json,
                        /*strict=*/true, /*ignore_comments=*/true);
    if (parsed) return opened_ ? JsonShape::kWhole : JsonShape::kOther;
    return ran_out_ && depth_ > 0 ? JsonShape::kCutShort : JsonShape::kOther;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return Open(); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool number_unsigned(number_unsigned_t value) override {
    listener_.OnUnsigned(depth_, value);
    return true;
  }

  bool key(string_t& name) override {
    listener_.OnKey(depth_, name);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    // The parser counts the end of the input as one more character read.
    ran_out_ = position > text_.size();
    return false;
  }

 private:
  bool Open() {
    opened_ = true;
    ++depth_;
    return true;
  }

  bool Close() {
    --depth_;
    return true;
  }

  std::string_view text_;
  JsonListener& listener_;
  size_t depth_ = 0;
  bool opened_ = false;
  bool ran_out_ = false;
};

}  // namespace

JsonShape ScanJson(std::string_view text, JsonListener& listener) {
  // The parser would take a NUL for the end of the text.
  if (text.find('\0') != std::string_view::npos) return JsonShape::kOther;
  const std::string plain = PlainJson(text);
  return Scanner(plain, listener).Run();
}

}  // namespace tierfs::formats
