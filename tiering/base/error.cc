#include "tiering/base/error.h"

#include <system_error>

#include "tiering/base/text.h"

namespace tierfs {

std::string Error::Message() const {
  if (!explanation.empty()) return explanation;
  if (code == 0) return operation;
  std::string cause = std::generic_category().message(code);
  if (operation.empty()) return cause;
  return "cannot " + operation + (path.empty() ? "" : " " + Printable(path)) + ": " + cause;
}

}  // namespace tierfs
