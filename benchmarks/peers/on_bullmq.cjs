// BullMQ's flows on Node: two worker processes, 100 jobs at once per queue. The arguments are those of common.py.
const { fork } = require("node:child_process");
const { randomBytes } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { FlowProducer, Worker } = require("bullmq");
const Redis = require("ioredis");

const [url, wide, small] = process.argv.slice(2);
const receivers = ["first", "second", "third"];
const connect = () => new Redis(url, { maxRetriesPerRequest: null });
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const name = randomBytes(80).toString("hex");

function tree(sources, messages) {
  const leaves = (id) => receivers.map((queueName) => ({ name: "leaf", queueName, data: { id, name, amount: 1.5 } }));
  const source = () => ({ name: "source", queueName: "sources", children: times(messages, leaves).flat() });
  return { name: "root", queueName: "roots", children: times(sources, source) };
}

async function drive() {
  const redis = connect();
  await redis.flushall();
  const producer = new FlowProducer({ connection: connect() });
  const workers = times(2, () => fork(__filename, [url]));

  async function seconds(trees, sources, messages) {
    const began = performance.now();
    const atOnce = Math.ceil(100 / (sources * messages));
    for (let first = 0; first < trees; first += atOnce) {
      await producer.addBulk(times(Math.min(atOnce, trees - first), () => tree(sources, messages)));
    }
    for (let ended = 0; ended < trees; ) {
      ended += (await redis.blmpop(0, 1, "ended", "RIGHT", "COUNT", 1000))[1].length;
    }
    return (performance.now() - began) / 1000;
  }

  await seconds(300, 1, 5);
  const figures = { wide: (wide * 3000) / (await seconds(+wide, 10, 100)), small: small / (await seconds(+small, 1, 1)) };
  const samples = [];
  while (samples.length < 21) {
    await sleep(50);
    samples.push(await seconds(1, 1, 1));
  }
  console.log(JSON.stringify({ ...figures, latency: samples.sort((a, b) => a - b)[10] * 1000 }));
  workers.forEach((worker) => worker.kill());
  process.exit();
}

if (wide) {
  drive();
} else {
  const redis = connect();
  const handle = async (job) => job.name === "root" && redis.lpush("ended", 1);
  for (const queue of ["roots", "sources", ...receivers]) new Worker(queue, handle, { connection: connect(), concurrency: 100 });
}
