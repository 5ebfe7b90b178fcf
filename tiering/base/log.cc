#include "tiering/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/syslog_sink.h>

#include "tiering/base/text.h"

namespace tierfs {
namespace {

spdlog::logger& Logger() {
  static spdlog::logger logger("tierfs");
  return logger;
}

void AddSink(spdlog::sink_ptr sink) {
  sink->set_pattern("%Y-%m-%d %H:%M:%S tierfs %l: %v");
  Logger().sinks().push_back(std::move(sink));
  Logger().flush_on(spdlog::level::info);
}

}  // namespace

void LogInfo(std::string_view message) { Logger().log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Logger().log(spdlog::level::warn, message); }
void LogError(std::string_view message) { Logger().log(spdlog::level::err, message); }

void LogToStderr() { AddSink(std::make_shared<spdlog::sinks::stderr_sink_mt>()); }

void LogToSyslog() {
  AddSink(std::make_shared<spdlog::sinks::syslog_sink_mt>("tierfs", LOG_PID, LOG_DAEMON, false));
}

Status LogToFile(const std::string& path) {
  try {
    AddSink(std::make_shared<spdlog::sinks::basic_file_sink_mt>(path));
  } catch (const spdlog::spdlog_ex& failure) {
    return Refuse("cannot open the log: " + Printable(failure.what()));
  }
  return {};
}

}  // namespace tierfs
