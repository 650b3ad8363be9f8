// Requests to the console's own process. The page never talks to a gymwire server, and never has its token.

export class Refusal extends Error {
  constructor(message, traceback = "") {
    super(message);
    this.traceback = traceback;
  }
}

async function post(name, request) {
  let response;
  try {
    response = await fetch(`api/${name}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(request),
    });
  } catch {
    throw new Refusal("The console does not answer. Is `gymwire console` still running?");
  }
  if (!response.ok) {
    const { error, traceback } = await response.json();
    throw new Refusal(error, traceback);
  }
  return response;
}

export async function ask(name, request = {}) {
  return (await post(name, request)).json();
}

export async function askForFile(name, request) {
  return (await post(name, request)).blob();
}

const MAX_FILE_MIB = 190;

export function readAsBase64(file) {
  return new Promise((resolve, reject) => {
    if (file.size > MAX_FILE_MIB << 20) {
      reject(new Refusal(`${file.name} is larger than ${MAX_FILE_MIB} MiB`));
      return;
    }
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.onerror = () => reject(new Refusal(`${file.name} cannot be read: ${reader.error.message}`));
    reader.readAsDataURL(file);
  });
}
