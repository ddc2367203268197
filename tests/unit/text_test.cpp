#include "analyzer/output/text.h"

#include "analyzer/diagnoses/finding.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/interleave.h"
#include "analyzer/symbols/module_symbols.h"
#include "tests/unit/catch.h"

namespace gputrace {

TEST_CASE("text from a traced program cannot control the terminal") {
    using output::printable;
    CHECK(printable("données 数据 ▁█") == "données 数据 ▁█");
    CHECK(printable("a\x1b[2J\n\x7f") == R"(a\x1b[2J\x0a\x7f)");
    CHECK(printable("\xc2\x9b") == R"(\xc2\x9b)");          // the one-character form of ESC [
    CHECK(printable("\xe2\x81\xa9") == R"(\xe2\x81\xa9)");  // changes the text's direction
    CHECK(printable("\xc0\x9b\xff\xe2\x96") == R"(\xc0\x9b\xff\xe2\x96)");
}

TEST_CASE("symbols read as they do in the source") {
    using symbols::readable_name;
    CHECK(readable_name("_ZN6loader5Cache6insertEi") == "loader::Cache::insert");
    CHECK(readable_name("_ZNK6loader5Cache4sizeEv.isra.0") == "loader::Cache::size");
    CHECK(readable_name("_ZN12_GLOBAL__N_16refillEv") == "refill");
    CHECK(readable_name("_Z4needISt5mutexEvRT_") == "need<std::mutex>");
    CHECK(readable_name("_ZZ4mainENKUlvE_clEv") == "main::{lambda()#1}::operator()");
    CHECK(readable_name("_ZZ5trainvE4lock") == "train()::lock");
    CHECK(readable_name("pthread_create@@GLIBC_2.34") == "pthread_create");
    CHECK(readable_name("i") == "i");
}

TEST_CASE("a timed wait for a queue's pipe is called what the program called") {
    Stack stack;
    for (const auto& [function, file] : {std::pair{"select", "selectors.py"},
                                         {"wait", "multiprocessing/connection.py"},
                                         {"poll", "multiprocessing/connection.py"},
                                         {"get", "multiprocessing/queues.py"}}) {
        Frame& frame = stack.frames.emplace_back();
        frame.function = function;
        frame.file = std::string("/usr/lib/python3.11/") + file;
        frame.is_python = true;
    }
    CHECK(wording::python_primitive(stack) == "multiprocessing.Queue.get");
}

TEST_CASE("a stack ends where its Python frames are cut short") {
    const auto step = [](const char* function, bool is_evaluator = false) {
        symbols::Step made;
        made.frames.emplace_back().function = function;
        made.is_interpreter = made.is_boundary = is_evaluator;
        return made;
    };
    const symbols::Path native{{step("lock"), step("evaluate", true), step("call_back")}, false};
    const Stack stack = symbols::interleave(native, {{step("recurse")}, true});
    REQUIRE(stack.frames.size() == 2);
    CHECK((stack.frames.back().function == "recurse" && stack.is_cut_short));
}

TEST_CASE("amounts are rounded to three digits") {
    using namespace std::chrono_literals;
    CHECK(wording::bytes(1000) == "1000 B");
    CHECK(wording::bytes(3 << 29) == "1.5 GiB");
    CHECK(wording::duration(999'900us) == "1000 ms");
    CHECK(wording::duration(90s) == "90 s");
    CHECK(wording::duration(72h) == "3 days");
    CHECK(wording::listed({"a", "b", "c", "d", "e", "f", "g"}) == "a, b, c, d, e and 2 more");
}

TEST_CASE("a key names a stop flag only as a whole word") {
    CHECK(tests_a_stop_flag("while state[\"running\"]:"));
    CHECK(tests_a_stop_flag("while not flags['stop']:"));
    CHECK(!tests_a_stop_flag("while not results[\"signature\"]:"));
    CHECK(!tests_a_stop_flag("while not state[\"run_finished\"]:"));
}

TEST_CASE("the wrappers that libraries generate are not the user's code") {
    const auto is_library = [](const char* file) {
        return Frame{"f", file, 1, "", 0, false, true}.is_in_library();
    };
    CHECK(is_library("<sqlalchemy generated warned() wrapper for sqlalchemy.orm.session.Session._flush>"));
    CHECK(is_library("<attrs generated init Config>"));
    CHECK(is_library("<decorator-gen-12>"));
    CHECK(!is_library("<string>"));
}

TEST_CASE("the libraries of a conda environment are not the user's code") {
    const auto is_library = [](const char* module) { return Frame{"f", "", 0, module}.is_in_library(); };
    CHECK(is_library("/opt/conda/lib/libhdf5.so.310"));
    CHECK(is_library("/home/a/miniforge3/envs/train/lib/libarrow.so.2100"));
    CHECK(is_library("/scratch/env/lib/libmkl_def.so.2"));
    CHECK(!is_library("/home/a/conda-recipes/build/libloader.so"));
    CHECK(!is_library("/home/a/mamba/build/lib/libscan.so"));
    CHECK(!is_library("/secondary/lib/libscan.so"));
    CHECK(!is_library("/home/a/envs/cartpole/lib/libsim.so"));
}

TEST_CASE("a sentence that ends with a message gets one mark") {
    const auto ended = [](std::string text) {
        wording::end_sentence(text);
        return text;
    };
    CHECK(ended("is there a mismatch?") == "is there a mismatch?");
    CHECK(ended("and by ") == "and by.");
    CHECK(ended("no such shard.") == "no such shard.");
}

TEST_CASE("Rust's own frames are a library's, though they are linked into the program") {
    const auto is_library = [](const char* file) {
        return Frame{"f", file, 1, "/job/loader"}.is_in_library();
    };
    CHECK(is_library("/rustc/59807616e1fa/library/std/src/sys/sync/mutex/futex.rs"));
    CHECK(is_library("/home/me/.cargo/registry/src/index/rayon-1.10.0/src/lib.rs"));
    CHECK(!is_library("/job/src/main.rs"));
}

TEST_CASE("parties that a report would show alike are merged") {
    const auto at_line = [](int32_t tid, int line, const char* inner, const char* role = "waits") {
        const Stack stack{{{inner, "/usr/lib/python3.12/queue.py", 7, "", 0, false, true},
                           {"load", "/job/data.py", line, "", 0, false, true}}};
        return Party{role, "", 1, tid, stack, {}, {}, {}};
    };
    Finding finding;
    for (const Party& one : {at_line(1, 3, "get"), at_line(2, 3, "put"), at_line(3, 4, "get"),
                             at_line(4, 3, "join", "holds it")})
        finding.blame(one);
    REQUIRE(finding.culprits.size() == 3);
    CHECK(finding.culprits[0].other_tids == std::vector{2});
}

}  // namespace gputrace
