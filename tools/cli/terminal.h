// What stdout can show, and taking over its screen.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tierfs {

struct ScreenExtent {
  size_t columns;
  size_t rows;
};

bool IsScreen();  // Whether stdout is a terminal that can move its cursor.
ScreenExtent ScreenSize();
bool ShowsUnicode();
// In bold red on a screen, unless NO_COLOR is set.
std::string Alarming(const std::string& text);

// Cuts printable UTF-8 into lines of at most `columns` cells. There is always at least one.
std::vector<std::string> Wrap(std::string_view text, size_t columns);

// The terminal's alternate screen, without a cursor. The terminal is put back on destruction, and
// before a signal ends or stops the process. Only one may exist at a time.
class FullScreen {
 public:
  FullScreen();
  ~FullScreen();
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;

  // What to write so that the screen shows just `lines`, which must fit it.
  static std::string Replacing(const std::vector<std::string>& lines);
};

}  // namespace tierfs
