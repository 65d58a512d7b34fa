// Tells nginx who may ask, and which server a request is for. nginx itself does the proxying.
// Written by llamastead, which undoes any edit. It must run on njs 0.7.9, which is Debian 12's.
import routes from 'routes.js';

const crypto = require('crypto');
const fs = require('fs');

const CHAT_FILE = /^\/servers\/[\w.-]+(\/|\/[\w.\/@-]+\.(css|html|ico|js|json|mjs|png|svg|ttf|txt|wasm|webmanifest|woff2?))?$/;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/i;
const METRICS = '(metrics)'; // no key of the user's can have this name
const QUOTE = 34, COMMA = 44, COLON = 58, BACKSLASH = 92;
const MOST_STEPS = 4000000; // through a body, a string counting as one: it holds up other requests

const has = (object, name) => Object.prototype.hasOwnProperty.call(object, name);
const digest = (key) => crypto.createHash('sha256').update(key).digest('hex');

// Keys are read for each request, so a new or revoked one needs no reload.
const firstLine = (path) => fs.readFileSync(path, 'utf8').split('\n')[0];

function offeredKeys(r) {
    const given = [r.headersIn.Authorization, r.headersIn['X-Api-Key']];
    return given.filter(Boolean).map((each) => digest(each.replace(/^bearer +/i, '')));
}

// The name of the request's key.
function client(r) {
    if (!routes.keyed) return '';
    const names = JSON.parse(fs.readFileSync(routes.clients, 'utf8'));
    names[digest(firstLine(routes.metrics_key))] = METRICS;
    return names[offeredKeys(r).find((key) => has(names, key))] || '';
}

// With no key to ask for, a page in a browser must not be able to use the gateway.
function isFromAnotherSite(r) {
    const host = r.headersIn.Host || '', origin = r.headersIn.Origin;
    if (routes.loopback && !LOOPBACK.test(host)) return true;
    if (origin) return origin.replace(/^https?:\/\//, '') !== host;
    return /-site$/.test(r.headersIn['Sec-Fetch-Site'] || '');
}

// nginx refuses the request, before it reads the body, unless this gives "allowed".
function access(r) {
    const hasBody = r.headersIn['Content-Length'] || r.headersIn['Transfer-Encoding'];
    const onlyReads = (r.method === 'GET' || r.method === 'HEAD') && !hasBody;
    // A browser cannot send a key for the web chat's own files.
    if (onlyReads && (r.uri === '/' || r.uri === '/health' || CHAT_FILE.test(r.uri))) return 'allowed';
    if (!routes.keyed) return isFromAnotherSite(r) ? 'other-site' : 'allowed';
    if (r.method === 'OPTIONS') return 'preflight';
    if (r.variables.client !== METRICS) return r.variables.client ? 'allowed' : 'no-key';
    return onlyReads && r.uri.startsWith('/metrics/') ? 'allowed' : 'metrics-only';
}

// Where the string that begins at `start` ends, or -1.
function endOfString(body, start, budget) {
    for (let end = body.indexOf(QUOTE, start + 1); end >= 0; end = body.indexOf(QUOTE, end + 1)) {
        let before = end - 1;
        while (body[before] === BACKSLASH && --budget.steps > 0) before--;
        if ((end - before) % 2 || budget.steps <= 0) return end;
    }
    return -1;
}

// The "model" at the top of a JSON object. JSON.parse would copy a body of images several times,
// keep that for as long as the stream lasts, and refuse a tool's schema that is 32 levels deep.
function modelIn(body) {
    const budget = {steps: MOST_STEPS};
    const textOf = (start, end) => JSON.parse(body.toString('utf8', start, Math.min(end, start + 512) + 1));
    let depth = 0, isValue = false, isModel = false;
    for (let at = 0; at < body.length; at++) {
        if (--budget.steps <= 0) throw new RangeError();
        const byte = body[at];
        if (byte === QUOTE) {
            const end = endOfString(body, at, budget);
            if (end < 0) return undefined;
            if (depth === 1 && isValue && isModel) return textOf(at, end);
            if (depth === 1 && !isValue) isModel = end - at < 32 && textOf(at, end) === 'model';
            at = end;
        } else if ((byte | 32) === 123) { // { or [
            depth++;
        } else if ((byte | 32) === 125) { // } or ]
            depth--;
        } else if (depth === 1 && (byte === COLON || byte === COMMA)) {
            isValue = byte === COLON;
        }
    }
    return undefined;
}

function refuse(r, status, code, message) {
    const error = {message, type: 'invalid_request_error', param: 'model', code};
    r.return(status, JSON.stringify({type: 'error', error}));
}

const known = () => `The models are: ${Object.keys(routes.models).join(', ') || 'none'}.`;
const unknown = (r, name) => refuse(r, 404, 'model_not_found', `There is no model "${name}". ${known()}`);

function route(r) {
    let name;
    try {
        name = r.requestBuffer && modelIn(r.requestBuffer);
    } catch (error) {
        if (error instanceof RangeError) {
            return refuse(r, 413, 'request_too_large', 'Too much comes before "model". Put it first in the request.');
        }
    }
    if (typeof name !== 'string') {
        return refuse(r, 400, 'model_missing', `The request must be a JSON object with a "model". ${known()}`);
    }
    if (!has(routes.models, name)) return unknown(r, name);
    r.variables.model = name;
    r.variables.pool = routes.models[name];
    r.internalRedirect('@pool');
}

// With the fields of both OpenAI's and Anthropic's lists.
const entry = (id) => ({
    id, object: 'model', created: 0, owned_by: 'llamacpp',
    type: 'model', display_name: id, created_at: '1970-01-01T00:00:00Z',
});

function models(r) {
    const name = r.uri.replace(/^(\/v1)?\/models\/?/, '');
    if (!name) {
        const data = Object.keys(routes.models).map(entry);
        return r.return(200, JSON.stringify({object: 'list', data, has_more: false}));
    }
    return has(routes.models, name) ? r.return(200, JSON.stringify(entry(name))) : unknown(r, name);
}

function health(r) {
    r.return(200, JSON.stringify({status: 'ok', generation: routes.generation}));
}

const exists = (path) => fs.statSync(path, {throwIfNoEntry: false});
const isLastResort = (r) => r.variables.server_addr.endsWith('-last.sock');

// While a server of this host drains before a change of its key, it still has the previous one.
function serverKey(r) {
    const file = r.variables.key_file, previous = `${file}.previous`;
    return `Bearer ${firstLine(isLastResort(r) && exists(previous) ? previous : file)}`;
}

// A deploy is about to restart this server. Its mark expires, in case that deploy dies.
function isAvoided(r) {
    const mark = r.variables.mark;
    if (isLastResort(r) || !exists(mark)) return '';
    return Number(firstLine(mark)) > Date.now() / 1000 ? 'yes' : '';
}

export default {access, client, health, isAvoided, models, route, serverKey};
