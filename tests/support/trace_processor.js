// Runs Perfetto's trace processor, which is built to be a web worker: node trace_processor.js FOLDER
// Its RPC requests come on stdin, and its replies go to stdout.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));
const replies = [];
const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
const worker = {
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(method, name) {
      this.response = read(name);
    }
    send() {}
  },
  location: { href: "worker:/" },
  console: new console.Console(process.stderr),
  ...{ Uint8Array, TextDecoder, URL, performance, setTimeout, crypto: require("crypto").webcrypto },
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);
worker.onmessage({ data: port });
setTimeout(() => {
  port.onmessage({ data: fs.readFileSync(0) });
  process.stdout.write(Buffer.concat(replies));
});
