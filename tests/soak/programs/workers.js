const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");
const { execSync } = require("child_process");
const { promisify } = require("util");
const derive = promisify(require("crypto").pbkdf2);

async function main() {
    const start = (number) =>
        new Promise((done) => new Worker(__filename, { workerData: number }).on("message", done));
    console.log(await Promise.all([1, 2, 3, 4].map(start)), execSync("echo child").toString());
}

async function work() {
    let key = Buffer.from([workerData]);
    for (let round = 0; round < 300; round++) key = await derive(key, "salt", 10, 8, "sha256");
    parentPort.postMessage(key.toString("hex"));
}

isMainThread ? main() : work();
