#include "tools/cli/terminal.h"

#include <langinfo.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <cwchar>
#include <tuple>

namespace tierfs {
namespace {

constexpr std::string_view kEnterScreen = "\033[?1049h\033[?25l";
constexpr std::string_view kLeaveScreen = "\033[0m\033[?25h\033[?1049l";
constexpr std::array kLeavingSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void SendToTerminal(std::string_view codes) {
  std::ignore = write(STDOUT_FILENO, codes.data(), codes.size());
}

// One that the caller ignores, as nohup does, stays ignored.
void HandleUnlessIgnored(int number, void (*handler)(int)) {
  struct sigaction action {};
  sigaction(number, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return;
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  sigaction(number, &action, nullptr);
}

// The handler does the work itself, so that Ctrl-C also acts while a daemon fails to answer.
void LeaveScreenFor(int number) {
  const int saved = errno;
  SendToTerminal(kLeaveScreen);
  HandleUnlessIgnored(number, SIG_DFL);
  raise(number);  // Returns only when a stopped process is continued.
  HandleUnlessIgnored(number, LeaveScreenFor);
  SendToTerminal(kEnterScreen);
  errno = saved;
}

}  // namespace

bool IsScreen() { return isatty(STDOUT_FILENO) != 0 && Variable("TERM") != "dumb"; }

ScreenExtent ScreenSize() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0)
    return {80, 24};
  return {size.ws_col, size.ws_row};
}

bool ShowsUnicode() {
  static const locale_t kUsers = newlocale(LC_CTYPE_MASK, "", nullptr);
  return kUsers != nullptr && std::string_view(nl_langinfo_l(CODESET, kUsers)) == "UTF-8";
}

std::string Alarming(const std::string& text) {
  return IsScreen() && Variable("NO_COLOR").empty() ? "\033[1;31m" + text + "\033[0m" : text;
}

std::vector<std::string> Wrap(std::string_view text, size_t columns) {
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(kUtf8);
  std::vector<std::string> lines(1);
  for (size_t used = 0; !text.empty();) {
    std::mbstate_t state{};
    wchar_t character = L'?';
    size_t length = std::mbrtowc(&character, text.data(), text.size(), &state);
    if (length == 0 || length > text.size()) length = 1;
    const size_t cells = std::max(0, wcwidth(character));
    if (used > 0 && used + cells > columns) {
      lines.emplace_back();
      used = 0;
    }
    lines.back() += text.substr(0, length);
    text.remove_prefix(length);
    used += cells;
  }
  uselocale(previous);
  return lines;
}

FullScreen::FullScreen() {
  for (const int number : kLeavingSignals) HandleUnlessIgnored(number, LeaveScreenFor);
  HandleUnlessIgnored(SIGWINCH, [](int) {});  // Only a handled signal interrupts a sleep.
  SendToTerminal(kEnterScreen);
}

FullScreen::~FullScreen() {
  SendToTerminal(kLeaveScreen);
  for (const int number : kLeavingSignals) HandleUnlessIgnored(number, SIG_DFL);
}

std::string FullScreen::Replacing(const std::vector<std::string>& lines) {
  // Erasing line by line does not flicker. No newline follows the last, since that could scroll.
  std::string codes = "\033[H";
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) codes += '\n';
    codes += i + 1 < lines.size() ? "\033[K" : "\033[J";
    codes += lines[i];
  }
  return codes;
}

}  // namespace tierfs
