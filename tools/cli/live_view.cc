#include "tools/cli/live_view.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/status_text.h"

namespace tierfs {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t kEighths = 8;
constexpr size_t kWidestGraphic = 100;

const char* Block(size_t eighths) {
  constexpr std::array kBlocks = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::array kAscii = {" ", ".", ".", ":", ":", "=", "=", "#", "#"};
  return (ShowsUnicode() ? kBlocks : kAscii)[std::min(eighths, kEighths)];
}

// Rounded up, so that a little never looks like nothing.
size_t Scaled(uint64_t part, uint64_t whole, size_t steps) {
  if (part >= whole) return part == 0 ? 0 : steps;
  return static_cast<size_t>(std::ceil(static_cast<double>(part) / static_cast<double>(whole) *
                                       static_cast<double>(steps)));
}

size_t Less(size_t amount, size_t taken) { return amount - std::min(amount, taken); }

void Append(Lines& lines, const Lines& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

std::string RamGauge(const Json& status, size_t width) {
  std::string figures = RamText(status);
  const size_t cells = Less(width, std::string_view("[] 1023 MiB of 1023 MiB").size());
  if (cells < 4) return figures;
  const size_t full = Scaled(status.at("ram_bytes"), status.at("ram_limit_bytes"), cells);
  std::string bar;
  for (size_t cell = 0; cell < cells; ++cell) bar += Block(cell < full ? kEighths : 0);
  return fmt::format("[{}] {}", bar, figures);
}

// Wrapped and not cut, since a message ends with what to do. `most` is at least 1.
Lines AlarmLines(const Json& status, size_t columns, size_t most) {
  Lines lines;
  for (const Row& row : AlarmRows(status)) {
    const Lines parts = Wrap(row.text, Less(columns, kTextColumn));
    for (size_t i = 0; i < parts.size(); ++i)
      lines.push_back(FormatRow({i == 0 ? row.label : "", parts[i]}));
  }
  if (lines.size() > most) {
    lines.resize(most);
    lines.back() = fmt::format("  ERRORS: {}, HELD BACK: {}; see `tierfs status`",
                               status.at("errors").size(), status.at("held_back").size());
  }
  return lines;
}

// `most` is at least 2.
Lines JobLines(const Json& status, size_t most) {
  Lines lines;
  for (const Row& row : JobRows(status)) lines.push_back(FormatRow(row));
  if (const size_t all = lines.size(); all > most) {
    lines.resize(most);
    lines.back() = FormatRow({"", fmt::format("and {} more; see `tierfs status`", all - most + 1)});
  }
  return lines;
}

Lines BusiestLines(const Json& status, size_t columns) {
  constexpr size_t kSizeColumns = 10;
  const size_t room = Less(columns, kTextColumn + kSizeColumns);
  Lines lines;
  for (const Json& file : status.value("busiest", Json::array())) {
    // A long path loses its folders first, since its end tells more.
    const std::string whole = file.at("path");
    std::string path = whole;
    for (size_t slash = whole.find('/'); slash != std::string::npos && Wrap(path, room).size() > 1;
         slash = whole.find('/', slash + 1)) {
      path = "..." + whole.substr(slash);
    }
    lines.push_back(FormatRow(
        {lines.empty() ? "Busiest files" : "",
         fmt::format("{:<{}}{}", FormatSize(file.at("written_bytes")), kSizeColumns, path)}));
  }
  return lines;
}

}  // namespace

std::vector<LiveView::Traffic> LiveView::Merge(const std::vector<Traffic>& slices, size_t each) {
  std::vector<Traffic> merged((slices.size() + each - 1) / each);
  for (size_t i = 0; i < slices.size(); ++i) {
    merged[i / each].absorbed += slices[i].absorbed;
    merged[i / each].flushed += slices[i].flushed;
  }
  return merged;
}

void LiveView::Record(const Json& status) {
  constexpr size_t kMostSlices = 256;
  const Traffic now{status.at("written_bytes"), status.at("flushed_bytes")};
  const Traffic before = totals_.value_or(now);
  totals_ = now;
  if (samples_ == kMostSlices * samples_per_slice_) {
    slices_ = Merge(slices_, 2);
    samples_per_slice_ *= 2;
  }
  if (samples_++ % samples_per_slice_ == 0) slices_.emplace_back();
  slices_.back().absorbed += Less(now.absorbed, before.absorbed);
  slices_.back().flushed += Less(now.flushed, before.flushed);
}

Lines LiveView::Chart(size_t width, size_t height) const {
  const std::vector<Traffic> bars = Merge(slices_, (slices_.size() + width - 1) / width);
  // One scale for both, so that their areas compare.
  uint64_t peak = 0;
  for (const Traffic& bar : bars) peak = std::max({peak, bar.absorbed, bar.flushed});
  Lines lines;
  const auto draw = [&](const char* label, uint64_t Traffic::*series) {
    for (size_t level = height; level-- > 0;) {
      std::string cells;
      for (const Traffic& bar : bars)
        cells += Block(Less(Scaled(bar.*series, peak, height * kEighths), level * kEighths));
      lines.push_back(FormatRow({level == 0 ? label : "", cells}));
    }
  };
  draw("Absorbed", &Traffic::absorbed);
  draw("Flushed", &Traffic::flushed);
  lines.push_back(
      FormatRow({"", fmt::format("the last {}; a full bar is {}",
                                 FormatDuration(std::chrono::steady_clock::now() - began_),
                                 FormatSize(peak))}));
  return lines;
}

Lines LiveView::Frame(const Json& status, std::optional<ScreenExtent> screen) const {
  const auto [columns, rows] = screen.value_or(ScreenExtent{SIZE_MAX, SIZE_MAX});
  const size_t width =
      std::clamp<size_t>(Less(screen ? columns : 80, kTextColumn + 1), 1, kWidestGraphic);

  // The time shows whether the daemon still answers.
  Lines lines = {
      fmt::format("{:%H:%M:%S}  {}", fmt::localtime(std::time(nullptr)), StatusTitle(status))};
  Append(lines, AlarmLines(status, columns, std::max<size_t>(1, rows / 3)));
  const size_t alarms_end = lines.size();
  lines.push_back(FormatRow({"RAM tier", RamGauge(status, width)}));
  for (const Row& row : FigureRows(status)) lines.push_back(FormatRow(row));
  Append(lines, JobLines(status, std::max<size_t>(2, rows / 6)));

  const Lines busiest = BusiestLines(status, columns);
  constexpr size_t kKeptForTheRest = 10;  // The caption, two gaps, five files and two notices.
  const size_t spare = screen ? Less(rows, lines.size() + kKeptForTheRest) : 0;
  if (spare > 0) lines.emplace_back();
  Append(lines, Chart(width, std::clamp<size_t>(spare / 2, 1, 4)));
  if (spare > 0) lines.emplace_back();
  Append(lines, busiest);
  for (const Row& row : NoticeRows(status)) lines.push_back(FormatRow(row));

  lines.resize(std::min(lines.size(), rows));
  for (size_t i = 0; i < lines.size(); ++i) {
    lines[i] = Wrap(lines[i], columns).front();
    if (i > 0 && i < alarms_end) lines[i] = Alarming(lines[i]);
  }
  return lines;
}

}  // namespace tierfs
