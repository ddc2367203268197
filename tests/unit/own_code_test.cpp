#include "analyzer/symbols/own_code.h"

#include "tests/unit/catch.h"

namespace gputrace::symbols {
namespace {

std::string package_in(std::string_view command) {
    std::string names;
    for (const std::string& package : own_code_in(command).packages) names += package;
    return names;
}

bool is_library_s(std::string_view command, const char* function, const char* file) {
    Frame frame{function, file, 1, "", 0, false, true};
    own_code_in(command).mark(frame);
    return frame.is_in_library();
}

TEST_CASE("a command names the package that it runs") {
    for (const char* command :
         {"python -m trainer", "/opt/env/bin/python3.12 -u -X dev -W ignore -m trainer.main --lr 1",
          "python -um trainer.main", "python -Wdefault -mtrainer.main", "python -m memray run -m trainer",
          "python -m celery -A trainer worker", "python -m gunicorn -b unix:app.sock trainer.server:app",
          "python -B /opt/env/lib/python3.12/site-packages/trainer/main.py", "python /absent/bin/trainer fit",
          "python -m torch.distributed.run --nnodes 2 -m trainer.main",
          "python -m cProfile -o out -m trainer",
          "python /absent/bin/gunicorn -b localhost:8000 --config conf/a:b trainer.server:app"}) {
        INFO(command);
        CHECK(package_in(command) == "trainer");
    }
}

TEST_CASE("tools, scripts and other programs name none") {
    for (const char* command :
         {"", "python", "python -m", "python -", "python -X", "python -m pytest -m timm",
          "python /absent/bin/torchrun train.py -m timm", "python train.py -m trainer",
          "python -c -m trainer", "bash -m trainer", "python -m torch.distributed.run train.py",
          "python -m ipykernel_launcher -f k.json",
          "python -m joblib.externals.loky.backend.popen_loky_posix",
          "python /absent/bin/torchrun -m torch.x", "python /absent/bin/uvicorn --host localhost:"}) {
        INFO(command);
        CHECK(package_in(command).empty());
    }
}

TEST_CASE("a folder whose name only resembles a library's is the user's") {
    for (const char* file :
         {"/data/my-packages/train.py", "/opt/lib/python3-app/train.py", "/lib/python3.py"})
        CHECK_FALSE(is_library_s("", "fit", file));
    for (const char* file : {"/usr/lib/python3.12/queue.py", "/usr/lib64/python3.14t/queue.py",
                             "/usr/lib/python311.zip/queue.py", "/opt/lib/python3-app/lib/python3.9/queue.py",
                             "/usr/lib/python3/dist-packages/yaml.py", "/job/deps/tqdm/_monitor.py"})
        CHECK(is_library_s("", "fit", file));
}

TEST_CASE("native code in that package is the user's, but for what it has inlined") {
    const auto is_marked = [](const char* function, const char* module) {
        Frame frame{function, "", 0, module};
        own_code_in("python -m trainer").mark(frame);
        return !frame.is_in_library();
    };
    CHECK(is_marked("step", "/env/site-packages/trainer/_C.so"));
    CHECK(is_marked("step", "/opt/conda/lib/trainer.so.1"));
    CHECK_FALSE(is_marked("std::mutex::lock", "/env/site-packages/trainer/_C.so"));
    CHECK_FALSE(is_marked("step", "/env/site-packages/numpy/_C.so"));
    CHECK_FALSE(is_marked("step", "/env/site-packages/trainer.libs/libfftw-1a2b.so.3"));
    CHECK_FALSE(is_marked("step", "/env/site-packages/trainer/lib/libgomp.so.1"));
}

TEST_CASE("only that package's frames are the user's") {
    const char* command = "python /absent/bin/trainer";
    CHECK_FALSE(is_library_s(command, "fit", "/env/lib/python3.12/site-packages/trainer/loop.py"));
    CHECK_FALSE(is_library_s(command, "fit", "/usr/lib/python3/dist-packages/trainer.py"));
    CHECK(is_library_s(command, "fit", "/env/lib/python3.12/site-packages/trainers/loop.py"));
    CHECK(is_library_s(command, "fit", "/env/lib/python3.12/site-packages/ray/trainer/loop.py"));
    CHECK_FALSE(is_library_s(command, "<module>", "/absent/bin/trainer"));
    CHECK(is_library_s("python /absent/bin/torchrun", "<module>", "/absent/bin/torchrun"));
}

}  // namespace
}  // namespace gputrace::symbols
