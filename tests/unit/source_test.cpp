#include "analyzer/model/lock_source.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/meant_signals.h"
#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/python_exceptions.h"
#include "analyzer/monitor/timeouts.h"
#include "analyzer/symbols/sent_functions.h"
#include "tests/unit/catch.h"

namespace gputrace::test {
namespace {

using Source = std::vector<std::string>;

// Of the loop around the last line.
std::string judged(const Source& source) {
    const monitor::Loop loop = monitor::loop_around(source, int(source.size())).value();
    return loop.only_sleeps  ? "sleeps"
           : loop.only_ticks ? "ticks"
           : loop.never_ends ? "never ends"
                             : "may end";
}

}  // namespace

TEST_CASE("a line fits the Python functions that it lies in") {
    const Source source{"class Task:",
                        "  async def run(",
                        "    self,",
                        "  ):",
                        "    def step():",
                        "      go()",
                        "",
                        "    step()",
                        "  retries = 3",
                        "key = lambda row: row[0]"};
    const auto lines_of = [&](std::string_view function) {
        std::vector<int> fitting;
        for (int line = -1; line < 13; ++line) {
            if (symbols::is_line_of(function, source, line)) fitting.push_back(line);
        }
        return fitting;
    };
    CHECK(lines_of("run") == std::vector{2, 3, 4, 5, 6, 8});
    CHECK(lines_of("step") == std::vector{5, 6});
    CHECK(lines_of("<lambda>") == std::vector{10});
    CHECK(lines_of("ru").empty());
    CHECK(lines_of("").empty());
}

TEST_CASE("a clean-up is a finally, or an except that raises again") {
    const auto is_third = [](const Source& source) { return monitor::is_in_clean_up(source, 3); };
    CHECK(is_third({"finally:", "  if ready:", "    barrier()"}));
    CHECK(is_third({"except Exception:", "# log it", "  barrier()", "", "  raise  # again"}));
    CHECK(is_third({"except Exception as error:", "  log(error)", "  barrier()", "  raise error"}));
    CHECK_FALSE(is_third({"except ImportError:", "  fast = False", "  train()", "raise"}));
    CHECK_FALSE(is_third({"except ImportError:", "  fast = False", "  train()", "  raised = True"}));
    CHECK_FALSE(is_third({"finally:", "  close()", "train()"}));
    CHECK_FALSE(is_third({"finally:"}));
    const Source fallback{"  load()", "except OSError:", "  with pool:", "    build()"};
    CHECK_FALSE(monitor::is_in_clean_up(fallback, 3, 1));
    CHECK(monitor::is_in_clean_up(fallback, 3, 4));
}

TEST_CASE("a loop tries a file lock if nothing but getting it ends the loop") {
    const auto call = [](const Source& source) {
        return monitor::loop_around(source, int(source.size())).value().locks_with;
    };
    CHECK(call({"while (flock(file, LOCK_EX | LOCK_NB) != 0)", "  usleep(1000);"}) == "flock");
    CHECK(call({"while (fcntl(file, F_SETLK, &all) < 0) {", "  if (errno != EAGAIN) return -1;",
                "  usleep(1000);"}) == "fcntl");
    CHECK(call({"for (;;) {", "  if (lockf(file, F_TLOCK, 0) == 0) break;", "  usleep(1000);"}) == "lockf");
    CHECK(call({"while True:", "  try:", "    flock(file, LOCK_EX | LOCK_NB)", "    break",
                "  except OSError as error:", "    if error.errno != errno.EAGAIN:", "      raise",
                "    sleep(1)"}) == "flock");
    CHECK(call({"while (flock(file, LOCK_EX | LOCK_NB) != 0 && !stopping)", "  usleep(1000);"}).empty());
    CHECK(call({"while (flock(file, LOCK_EX | LOCK_NB) != 0) {", "  if (stopping) return;", "  sleep(1);"})
              .empty());
    CHECK(call({"while not stopping:", "  flock(file, LOCK_EX | LOCK_NB)", "  sleep(1)"}).empty());
    CHECK(call({"while True:", "  flock(file, LOCK_EX | LOCK_NB)", "  sleep(1)"}).empty());
    CHECK(call({"for _ in range(9):", "  if flock(file, LOCK_NB): break", "  sleep(1)"}).empty());
}

TEST_CASE("a heartbeat's loop only sleeps, counts and prints") {
    CHECK(judged({"while True:", "  beats += 1", "  log.info(", "    'alive',", "  )", "  time.sleep(5)"}) ==
          "ticks");
    CHECK(judged({"while not self.stop.wait(5):", "  print('alive')"}) == "ticks");
    CHECK(judged({"while (!stop.load()) {", "  std::cerr << beats;", "  sleep(1);"}) == "ticks");
    CHECK(judged({"for (int i = 0;; ++i) {", "  sleep(1);"}) == "ticks");
    CHECK(judged({"while True:", "  items.put(1)", "  time.sleep(5)"}) == "never ends");
    CHECK(judged({"while True:", "  size = file.write(data)", "  time.sleep(5)"}) == "never ends");
}

TEST_CASE("a monitor that reads figures under a lock is a heartbeat") {
    const auto with = [](Source body) {
        body.insert(body.begin(), "while True:");
        body.emplace_back("  time.sleep(5)");
        return judged(body);
    };
    CHECK(with({"  with self.lock:", "    seen = dict(stats)", "  log.info(seen)"}) == "ticks");
    CHECK(with({"  now = time.time()", "  if now - last > 60:", "    log.warning('slow')"}) == "ticks");
    CHECK(with({"  Path('alive').touch()"}) == "ticks");
    CHECK(judged({"for (;;) {", "  const std::lock_guard lock(mutex);", "  stop.wait_for(lock, 1s);"}) ==
          "ticks");
    CHECK(with({"  item = items.get()"}) == "never ends");
    CHECK(with({"  ready = True"}) == "never ends");
    CHECK(with({"  ready = time.time() > end"}) == "never ends");
    CHECK(with({"  state.ready = other"}) == "never ends");
    CHECK(with({"  with changed:", "    changed.notify()"}) == "never ends");
    CHECK(with({"  if late: done.set()"}) == "never ends");
    CHECK(with({"  if advance():", "    pass"}) == "never ends");
    CHECK(with({"  if time.time() > end:", "    Path('done').touch()"}) == "never ends");
}

TEST_CASE("an idle loop only sleeps, in a sleep that nothing need outwait") {
    CHECK(judged({"while True:", "  time.sleep(60)"}) == "sleeps");
    CHECK(judged({"while not stop.wait(60):", "  pass"}) == "sleeps");
    CHECK(judged({"while not stop.is_set():", "  time.sleep(60)"}) == "ticks");
}

TEST_CASE("a loop's body can be on the line of its head") {
    CHECK(judged({"while True: time.sleep(60)"}) == "sleeps");
    CHECK(judged({"for (;;) std::this_thread::sleep_for(1h);"}) == "sleeps");
    CHECK(judged({"while (true) { ++beats; sleep(1); }"}) == "ticks");
    CHECK(judged({"while True: time.sleep(1); items.put(1)"}) == "never ends");
    CHECK(judged({"for (;; sem_post(&items)) sleep(1);"}) == "never ends");
    CHECK(judged({"for (;; sem_post(&items)) {", "  sleep(1);"}) == "never ends");
    CHECK(judged({"while (true) if (step()) break;"}) == "may end");
    CHECK(judged({"while items[1:]: time.sleep(1)"}) == "may end");
}

TEST_CASE("a loop may end if anything in it could end it") {
    CHECK(judged({"for part in parts:", "  time.sleep(5)"}) == "may end");
    CHECK(judged({"while beats < 9:", "  beats += 1", "  time.sleep(5)"}) == "may end");
    CHECK(judged({"while items:", "  print(items.pop())", "  time.sleep(5)"}) == "may end");
    CHECK(judged({"while running:", "  step()", "  time.sleep(5)"}) == "may end");
    CHECK(judged({"while not is_done():", "  time.sleep(5)"}) == "may end");
    CHECK(judged({"while True:", "  if step(): break", "  time.sleep(5)"}) == "may end");
    CHECK(judged({"try:", "  while True:", "    next(batches)", "    time.sleep(5)"}) == "may end");
}

TEST_CASE("a function means to release a lock if its main path does") {
    CHECK(is_released_further_on({"a.acquire()", "if bad:", "  return", "a.release()"}, 1));
    CHECK(is_released_further_on({"a.acquire()", "try:", "  work()", "  a.release()", "except:"}, 1));
    CHECK(is_released_further_on({"pthread_mutex_lock(&a);", "work();", "pthread_mutex_unlock(&a);"}, 1));
    CHECK(is_released_further_on({"a->lock_shared();", "a->unlock_shared();"}, 1));
    CHECK(
        is_released_further_on({"std::unique_lock<std::mutex> guard(a);", "work();", "guard.release();"}, 1));
    CHECK(is_released_further_on({"void grow() { std::unique_lock l{a}; l.release(); }"}, 1));
    CHECK(!is_released_further_on({"std::unique_lock guard(a);", "return guard.release();"}, 1));
    CHECK(!is_released_further_on(
        {"std::unique_lock guard(a);", "guard.release();", "void end() { a.unlock(); }"}, 1));
    CHECK(!is_released_further_on({"std::unique_lock guard(a);", "other.release();"}, 1));
    CHECK(!is_released_further_on({"a.acquire()", "b.release()"}, 1));
    CHECK(!is_released_further_on({"a.acquire()", "if bad:", "  a.release()", "return not bad"}, 1));
    CHECK(!is_released_further_on({"a.acquire()", "yield item", "a.release()"}, 1));
    CHECK(!is_released_further_on({"  a.acquire()", "def end():", "  a.release()"}, 1));
    CHECK(!is_released_further_on({"a.acquire()"}, 2));
}

TEST_CASE("A loop on a flag or a file is told from one that may wait for a count or a deadline") {
    for (const char* head :
         {"while not ready:", "while not self.done.is_set(): pass", "while (!state->ready.load())",
          "} while (!ready);", "while not os.path.exists(os.path.join(folder, 'rank=1(a)')):",
          "while (access(path, F_OK) != 0) std::this_thread::sleep_for(20ms);"}) {
        CAPTURE(head);
        CHECK(tests_only_flags(head));
    }
    for (const char* head : {"", "while True:", "while (1)", "for (;;)",
                             "for _ in itertools.count():", "while beats < 40:", "while (count != 40)",
                             "while not expired():", "while printer.is_alive():", "while (!ready &&",
                             "while not ready and left > 0:"}) {
        CAPTURE(head);
        CHECK(!tests_only_flags(head));
    }
}

TEST_CASE("a loop acts in time if a test of the clock guards more than printing or failing") {
    const auto timing = [](const Source& source) -> std::string {
        const monitor::Loop loop = monitor::loop_around(source, int(source.size())).value();
        return loop.is_timed ? "only waits" : loop.acts_in_time ? "acts" : "nothing";
    };
    CHECK(timing({"while True:", "  if time.time() > end:", "    break"}) == "only waits");
    CHECK(timing({"while True:", "  now = time.time()", "  if now > end: flush()"}) == "only waits");
    CHECK(timing({"for (;;) {", "  if (Clock::now() > end) break;"}) == "only waits");
    CHECK(timing({"for (;;) {", "  if (time(0) > end) {", "    sem_post(&done);", "  }"}) == "only waits");
    CHECK(timing({"while True:", "  if batch and time.time() > end:", "    flush()"}) == "acts");
    CHECK(timing({"while True:", "  if ready() or time.time() > end:", "    break"}) == "acts");
    CHECK(timing({"while not ready():", "  if time.time() > end:", "    break"}) == "acts");
    CHECK(timing({"while True:", "  if time.time() > end:", "    raise TimeoutError"}) == "nothing");
    CHECK(timing({"while True:", "  if time.time() > end:", "    os._exit(1)"}) == "nothing");
    CHECK(timing({"while True:", "  if time.time() > last + 5:", "    print(", "      'alive',", "    )",
                  "    last = time.time()"}) == "nothing");
    CHECK(timing({"while True:", "  if ready():", "    flush()"}) == "nothing");
}

TEST_CASE("a loop until a deadline is a sleep, also if it can be cancelled") {
    const auto is_timed = [](const char* line) { return monitor::loop_around({line}, 1).value().is_timed; };
    CHECK(is_timed("while (!cancelled && Clock::now() < end) usleep(1);"));
    CHECK(is_timed("while (Clock::now() < end && !stop.load() && self->running) usleep(1);"));
    CHECK(is_timed("while not stop.is_set() and time.time() < end: time.sleep(1)"));
    CHECK(is_timed("std::thread pacer([&] { while (Clock::now() < end) yield(); });"));
    CHECK(!is_timed("while (!ready && Clock::now() < end) usleep(1);"));
    CHECK(!is_timed("while not stop and not ready and time.time() < end: time.sleep(1)"));
    CHECK(!is_timed("while worker.is_alive() and time.time() < end: time.sleep(1)"));
}

TEST_CASE("a loop waits aloud if it only asks about others' work, and prints or counts") {
    const auto patience = [](const Source& source) {
        const monitor::Patience found = monitor::loop_around(source, int(source.size())).value().patience;
        return std::string(found.is_aloud ? "aloud" : "") + (found.is_one_wait ? " once" : "");
    };
    CHECK(patience({"while child.poll() is None:", "  print('.')", "  time.sleep(1)"}) == "aloud");
    CHECK(patience({"while worker.is_alive():", "  rounds += 1", "  worker.join(1)"}) == "aloud once");
    CHECK(patience({"while worker.is_alive():", "  worker.join(1)"}) == " once");
    CHECK(patience({"while(result.wait_for(1s)!=future_status::ready) usleep(1);"}) == " once");
    CHECK(patience({"while worker.is_alive():", "  print('.')", "  other.join(1)"}) == "aloud");
    CHECK(patience({"while a.is_alive() and b.is_alive():", "  print('.')", "  a.join(1)"}) == "aloud");
    CHECK(patience({"while worker.is_alive():", "  feed(worker)", "  worker.join(1)"}).empty());
    CHECK(patience({"while worker.is_alive():", "  if late: break", "  worker.join(1)"}).empty());
    CHECK(patience({"while worker.is_alive():", "  self.go = True", "  worker.join(1)"}).empty());
    CHECK(patience({"while counts:", "  counts[-1] += 1", "  time.sleep(1)"}).empty());
    CHECK(patience({"while (!done) {", "  ++shared->step;", "  sleep(1);"}).empty());
    CHECK(patience({"while a.is_alive():", "  print('worker(s)')", "  a.join(1)"}) == "aloud once");
    CHECK(patience({"while a.is_alive():", "  print(", "    flush=True,", "  )", "  a.join(1)"}) ==
          "aloud once");
    CHECK(patience({"while a.is_alive():", "  print(f'{feed(a)}')", "  a.join(1)"}).empty());
    CHECK(patience({"while a.is_alive():", "  inbox.load()", "  a.join(1)"}).empty());
    CHECK(patience({"while (cooldown) {", "  puts(text);", "  cooldown--;", "  sleep(1);"}).empty());
    CHECK(patience({"try:", "  while not done:", "    print(load)", "    time.sleep(1)"}).empty());
    CHECK(patience({"while not done and n < 9:", "  n += 1", "  time.sleep(1)"}).empty());
    CHECK(patience({"while child.poll() is None:", "  child.stdin.write(b'y')", "  time.sleep(1)"}).empty());
    CHECK(patience({"while not stop.is_set():", "  print(load)", "  time.sleep(1)"}).empty());
    CHECK(patience({"while not os.path.exists(path):", "  print('.')", "  time.sleep(1)"}).empty());
    CHECK(patience({"while not ready:", "  n += 1", "  if n % 9 == 0:", "    print(n)", "  time.sleep(1)"}) ==
          "aloud");
    CHECK(
        patience({"while not ready:", "  n += 1", "  if n == 9:", "    retry()", "  time.sleep(1)"}).empty());
    CHECK(patience({"while not items.empty():", "  print(items.qsize())", "  time.sleep(1)"}) == "aloud");
    CHECK(patience({"while (!cv.wait_for(l, 1s, [] { return n > 0; })) puts(text);"}).starts_with("aloud"));
    CHECK(patience({"while ts:", "  ts = [t for t in ts if t.is_alive()]", "  print('.')",
                    "  time.sleep(1)"}) == "aloud");
    CHECK(patience({"while ts:", "  ts = [t for t in ts if t.is_alive()]", "  refill(ts)", "  time.sleep(1)"})
              .empty());
    CHECK(patience({"while left:", "  print('.')", "  done, left = wait(left, 1)"}) == "aloud once");
    CHECK(patience({"try:", "  while left:", "    print('.')", "    done, left = wait(left, 1)"}).empty());
    CHECK(patience({"while left:", "  print('.')", "  done, left = ray.wait(left, 1)"}).empty());
}

TEST_CASE("the one way out of a `while True` is its condition") {
    const auto patience = [](int line, Source body) {
        for (std::string& text : body) text.insert(0, "  ");
        body.insert(body.begin(), "while True:");
        const monitor::Patience found = monitor::loop_around(body, line + 1).value().patience;
        return std::string(found.is_aloud ? "aloud" : "") + (found.is_one_wait ? " once" : "");
    };
    CHECK(patience(1, {"if ready.wait(1):", "  break", "print('.')"}) == "aloud once");
    CHECK(patience(1, {"a.join(1)", "if not a.is_alive(): return", "else:", "  print('.')"}) == "aloud once");
    CHECK(patience(3, {"if child.poll() is not None: break", "print('.')", "time.sleep(1)"}) == "aloud");
    CHECK(patience(1, {"if ready.wait(1) or late: break", "print('.')"}) == "aloud");
    CHECK(patience(1, {"if lock.acquire(timeout=1) is False: break", "print('.')"}).empty());
    CHECK(patience(2, {"try:", "  return a.get(delays[i])", "except TimeoutError:", "  i += 1"}).empty());
    CHECK(patience(1, {"if stop.wait(1): break", "print('.')"}).empty());
    CHECK(patience(1, {"if ready.wait(1): break", "feed()"}).empty());
    CHECK(patience(1, {"if ready.wait(1): break", "if tries > 9: break", "tries += 1"}).empty());
    CHECK(patience(1, {"if ready.wait(1): break", "if time.time() > end: raise Late", "print('.')"}).empty());

    CHECK(patience(2, {"try:", "  return task.result(1)", "except TimeoutError:", "  print('.')"}) ==
          "aloud once");
    CHECK(patience(2, {"try:", "  x = a.get(1)", "except mp.TimeoutError:", "  pass", "else:", "  break"})
              .ends_with("once"));
    CHECK(patience(2, {"try:", "  a.wait(1)", "except TimeoutExpired:", "  continue", "break"})
              .ends_with("once"));
    CHECK(patience(2, {"try:", "  a.wait(1)", "except TimeoutExpired:", "  print('.')", "break"}).empty());
    CHECK(patience(2, {"try:", "  return a.wait(1)", "except TimeoutExpired:", "  a.kill()"}).empty());
    CHECK(patience(2, {"try:", "  return a.wait(1)", "except TimeoutExpired:", "  break"}).empty());
    CHECK(patience(2, {"try:", "  return a.wait(1)", "except TimeoutExpired:", "  pass", "feed()"}).empty());
    CHECK(
        patience(2, {"try:", "  return submit().result(1)", "except TimeoutError:", "  print('.')"}).empty());
    CHECK(patience(2, {"try:", "  x = a.get(1)", "except TimeoutError:", "  print('.')"}).empty());
}

TEST_CASE("a heartbeat may read the GPU's figures") {
    CHECK(judged({"for (;;) {", "  size_t free = 0, total = 0;", "  cudaMemGetInfo(&free, &total);",
                  "  printf(format, free);", "  sleep(1);"}) == "ticks");
    CHECK(judged({"for (;;) {", "  cudaMemcpy(to, from, 1, kind);", "  sleep(1);"}) == "never ends");
}

TEST_CASE("the source shows who was to end a wait") {
    const auto signallers = [](const Source& source) {
        std::string names;
        for (const Frame& frame : signals_meant_for(source, int(source.size()))) names += frame.function;
        return names;
    };
    CHECK(signallers({"def load():", "  if ok():", "    self.ready.set()", "def f():", "  ready.wait()"}) ==
          "load");
    CHECK(signallers({"class A:", "  def run(self): self.items.put(1)", "x = items.get()"}) == "run");
    CHECK(signallers({"void Pool::work(int n) {", "  if (n) {", "    idle_->notify_all();", "  }", "}",
                      "void drain() {", "  idle_->wait(lock);"}) == "work");
    CHECK(signallers({"void* io(void* p) {", "  sem_post(&s->done);", "}", "int main() {",
                      "  sem_wait(&s.done);"}) == "io");
    CHECK(signallers({"def load():", "  other.set()", "ready.wait()"}).empty());
    CHECK(signallers({"def load():", "  ready.set()", "threading.Event().wait()"}).empty());
    CHECK(signallers({"def close():", "  stopped.set()", "stopped.wait()"}).empty());
    CHECK(signallers({"def shutdown():", "  done.set()", "done.wait()"}).empty());
    CHECK(signallers({"def close():", "  done.set()", "done.wait()"}).empty());
    CHECK(signallers({"def f():", "  done.set()", "  done.wait()"}).empty());
    CHECK(signallers({}).empty());
}

TEST_CASE("a consumer acts on a timeout if it does more than try again") {
    const auto acts = [](const Source& rest) {
        Source source = {"while True:", "  try:", "    item = items.get(timeout=5)"};
        source.insert(source.end(), rest.begin(), rest.end());
        return monitor::on_empty_queue(source, 3) == monitor::OnEmptyQueue::an_action;
    };
    CHECK(acts({"  except queue.Empty:", "    flush()"}));
    CHECK(acts({"  except Empty: flush()"}));
    CHECK(acts({"  except Empty:", "    break"}));
    CHECK(acts({"  except Empty:", "    pass", "  if batch:", "    flush()"}));
    CHECK_FALSE(acts({"  except Empty:", "    continue", "  work(item)"}));
    CHECK_FALSE(acts({"  except Empty:", "    pass", "  else:", "    work(item)", "finish()"}));
    CHECK_FALSE(
        acts({"  except Empty:", "    if stop.is_set():", "      break", "    continue", "  work(item)"}));
    CHECK_FALSE(acts({"  except Empty:", "    sys.stdout.flush()"}));
    CHECK_FALSE(acts({"  except OSError:", "    flush()"}));
    CHECK_FALSE(acts({"  except Empty:"}));
    CHECK(monitor::on_empty_queue({}, 3) == monitor::OnEmptyQueue::nothing);
}

}  // namespace gputrace::test
