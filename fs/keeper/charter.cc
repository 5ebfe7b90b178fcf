#include "fs/keeper/charter.h"

#include "fs/option_table.h"
#include "tiering/base/codec.h"
#include "tiering/base/frames.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

constexpr FileFormat kCharterFormat{"tierfs charter\n", kHandoverVersion, "the mount's charter"};

// All that the table of options does not store.
auto FieldsOfCharter(auto& charter) {
  auto& options = charter.options;
  auto& mount = charter.mount;
  return std::tie(options.sync, options.dirsync, options.follows_symlinks, options.kernel_flags,
                  options.in_utab, options.for_run, options.umask, mount.device, mount.root,
                  mount.point, mount.type, mount.source, mount.owner, charter.init,
                  charter.has_had_run, charter.end);
}

auto FieldsOfRule(auto& rule) {
  return std::tie(rule.line, rule.flush, rule.fsync, rule.keep, rule.tier);
}

void PutAll(std::string& out, const auto& fields) {
  std::apply([&](const auto&... each) { (Encoder(out).Put(each), ...); }, fields);
}

void TakeAll(Decoder& decoder, const auto& fields) {
  std::apply([&](auto&... each) { (decoder.TakeInto(each), ...); }, fields);
}

Result<Pattern> TakePattern(Decoder& decoder) {
  const auto text = decoder.Take<std::string>();
  return text.empty() ? Pattern() : Pattern::Parse(text);
}

}  // namespace

// The first frame is the charter, and each further one a rule. Each ends with its series.
Result<Fd> WriteCharter(const Charter& charter) {
  std::string bytes = FileHeader(kCharterFormat);
  std::string frame;
  PutAll(frame, FieldsOfCharter(charter));
  Encoder(frame).Put(StoreOptions(charter.options));
  for (const Pattern& series : charter.options.settings.latest) Encoder(frame).Put(series.text());
  AppendFrame(bytes, frame);
  for (const Rule& rule : charter.options.settings.rules) {
    frame.clear();
    Encoder(frame).Put(rule.match.text());
    PutAll(frame, FieldsOfRule(rule));
    if (rule.latest) Encoder(frame).Put(rule.latest->text());
    AppendFrame(bytes, frame);
  }
  TRY_VALUE(file, CreateMemoryFile("tierfs-charter"));
  TRY(WriteAt(file.get(), 0, bytes));
  return std::move(file);
}

Result<Charter> ReadCharter(const Fd& file) {
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  TRY(ReadAt(file.get(), 0, bytes));
  TRY_VALUE(frames, ParseFrames(bytes, kCharterFormat));
  if (frames.damaged || frames.payloads.empty()) return Refuse("the mount's charter is damaged");
  if (!bytes.starts_with(FileHeader(kCharterFormat)))
    return Refuse("the mount's charter is from an older tierfs; unmount, and mount again");
  Charter charter;
  Decoder first(frames.payloads.front());
  TakeAll(first, FieldsOfCharter(charter));
  RestoreOptions(first.Take<OptionValues>(), charter.options);
  while (!first.done()) {
    TRY_VALUE(series, TakePattern(first));
    charter.options.settings.latest.push_back(std::move(series));
  }
  for (const std::string_view frame : std::span(frames.payloads).subspan(1)) {
    Decoder decoder(frame);
    TRY_VALUE(pattern, TakePattern(decoder));
    Rule rule{.match = std::move(pattern)};
    TakeAll(decoder, FieldsOfRule(rule));
    if (!decoder.done()) {
      TRY_VALUE(series, TakePattern(decoder));
      rule.latest = std::move(series);
    }
    charter.options.settings.rules.push_back(std::move(rule));
  }
  return charter;
}

Charter KeptCharter::Get() {
  const std::lock_guard lock(mutex_);
  return charter_;
}

void KeptCharter::Amend(const std::function<void(Charter&)>& change) {
  const std::lock_guard lock(mutex_);
  change(charter_);
  const Result<Fd> file = WriteCharter(charter_);
  if (file) link_.Keep(kCharterItem, Json::object(), file->get());
  if (!file)
    LogError("a restart would forget the last change of options: " + file.error().Message());
}

}  // namespace tierfs
