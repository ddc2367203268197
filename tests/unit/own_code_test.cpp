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
