// Counts the words of its arguments: Node counts each, Python adds them up, and Node words the sum.
const { TASKQUEUES_GATEWAY_URL: url, TASKQUEUES_TOKEN: token } = process.env;

async function api(path, body) {
  const response = await fetch(`${url}/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`${response.status} ${await response.text()}`);
  return response.json();
}

const onNode = (task, ...args) => ({ task, args, dimensions: { pool: "node" } });
const counts = process.argv.slice(2).map((text) => onNode("count_words", text));

const { id } = await api("jobs", {
  chain: [{ chord: counts, body: { task: "words.total" } }, onNode("describe")],
});
const job = await api(`jobs/${id}?wait=60`);
if (job.state !== "succeeded") throw new Error(job.error ?? `job ${id} is ${job.state}`);
console.log(job.result);
