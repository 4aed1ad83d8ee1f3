-- A push notification driver for Dovecot. After each change to a folder, it tells Doorbell what
-- happened and what the folder's counts now are. The ingest preset "dovecot-lua" reads this.
--
-- Its settings are in 95-doorbell.conf. It needs Lua 5.3 or later.

-- The most that one change waits for Doorbell, shared among the nodes that are tried.
local WAIT_MS = 900
local NODES_TRIED_MAX = 3
-- A sender chooses how long a header is, and an event that is too large would be refused.
local HEADER_BYTES_MAX = 1000

--- @class Change
--- @field user table Dovecot's object for the user who is logged in, or is being delivered to.
--- @field event table? The last event of the transaction. All of its events are in one folder.

--- @type table<string, string>? Dovecot 2.4 passes the settings at the start, and 2.3 with each user.
local given_settings
--- @type table? Dovecot's HTTP client.
local client
--- @type table<string, integer> By owner, the node that answered last. It lasts as long as the session.
local good_nodes = {}
local events_sent = 0

--- @param user table
--- @param name string
--- @return string
local function setting(user, name)
  local value
  if given_settings then
    value = given_settings[name]
  else
    value = user:plugin_getenv(name)
  end
  -- A value that is read from a file has a line end, and one in a header would abort the process.
  return (value or ""):gsub("%c", " "):match("^ *(.-) *$")
end

--- Dovecot gives whole numbers as floats, and has no JSON of its own before 2.4.
--- @param fields table<string, string|number>
--- @return string
local function to_json(fields)
  local members = {}
  for name, value in pairs(fields) do
    if type(value) == "number" then
      table.insert(members, ('"%s":%.0f'):format(name, value))
    else
      local escaped = value:gsub('[\0-\31"\\]', function(character)
        return ("\\u%04x"):format(character:byte())
      end)
      table.insert(members, ('"%s":"%s"'):format(name, escaped))
    end
  end
  return "{" .. table.concat(members, ",") .. "}"
end

--- @param timeout_ms integer
--- @return table
local function new_client(timeout_ms)
  if given_settings then
    return dovecot.http.client({ request_absolute_timeout = timeout_ms .. "ms", user_agent = "Dovecot" })
  end
  return dovecot.http.client({ request_absolute_timeout_msecs = timeout_ms, no_auto_retry = true, user_agent = "Dovecot" })
end

--- Fails unless the node takes the event.
--- @param url string
--- @param key string
--- @param body string
local function post_to(url, key, body)
  local request = client:request({ url = url, method = "POST" })
  request:add_header("Authorization", "Bearer " .. key)
  request:add_header("Content-Type", "application/json")
  request:set_payload(body)
  local response = request:submit()
  if response:status() ~= 200 then
    error(("%d %s"):format(response:status(), response:reason()), 0)
  end
end

--- Tries one node after another. The mailbox's owner decides which is first, so the load is spread
--- and one mailbox's events still go to one node.
--- @param user table
--- @param owner string
--- @param body string
local function post(user, owner, body)
  local urls = {}
  for url in setting(user, "doorbell_urls"):gmatch("[^%s,]+") do
    table.insert(urls, url)
  end
  assert(#urls > 0, "doorbell_urls is not set")
  local tries, first, failures = math.min(#urls, NODES_TRIED_MAX), 0, {}
  for _, byte in ipairs({ owner:byte(1, -1) }) do
    first = first + byte
  end
  first = good_nodes[owner] or first
  client = client or new_client(WAIT_MS // tries)
  for node = first, first + tries - 1 do
    local url = urls[node % #urls + 1]
    local is_taken, cause = pcall(post_to, url, setting(user, "doorbell_key"), body)
    if is_taken then
      good_nodes[owner] = node
      if #failures > 0 then
        dovecot.i_warning("doorbell: went on to the next node: " .. table.concat(failures, "; "))
      end
      return
    end
    table.insert(failures, url .. ": " .. tostring(cause))
  end
  error("no node took the event: " .. table.concat(failures, "; "), 0)
end

--- A change in another's mailbox is told to that mailbox's own channel, under its own folder's name.
--- @param user table
--- @param folder string
--- @return string owner, string folder
local function owner_of(user, folder)
  local prefix = setting(user, "doorbell_shared_prefix")
  if prefix == "" or folder:sub(1, #prefix) ~= prefix then
    return user.username, folder
  end
  local owner, rest = folder:sub(#prefix + 1):match("^([^/]*)/?(.*)$")
  return owner, rest == "" and "INBOX" or rest
end

--- @param user table
--- @param folder string
--- @return table<string, number>? counts
--- @return string? cause Why there are none.
local function read_counts(user, folder)
  local storage, mailbox = dovecot.storage, user:mailbox(folder)
  local is_read, status = pcall(function()
    mailbox:sync()
    return mailbox:status(storage.STATUS_MESSAGES, storage.STATUS_UNSEEN, storage.STATUS_HIGHESTMODSEQ)
  end)
  mailbox:free()
  if not is_read then
    return nil, status
  end
  -- Two processes may post at the same moment. By the modseq, Doorbell knows the newer counts.
  return { messages = status.messages, unseen = status.unseen, modseq = status.highest_modseq }
end

--- @param user table
--- @param event table
local function tell(user, event)
  local fields, cause
  if event.name ~= "MailboxDelete" then
    fields, cause = read_counts(user, event.mailbox)
    -- A folder that only holds other folders has no counts, and can be renamed.
    assert(fields or event.name == "MailboxRename", cause)
  end
  fields = fields or { messages = 0, unseen = 0 }
  fields.user, fields.folder = owner_of(user, event.mailbox)
  fields.event = event.name:gsub("^.", string.lower)
  if event.name == "MessageNew" then
    fields["imap-uidvalidity"], fields["imap-uid"] = event.uid_validity, event.uid
    for _, name in ipairs({ "from", "subject", "snippet" }) do
      fields[name] = event[name] and event[name]:gsub("\r?\n", ""):sub(1, HEADER_BYTES_MAX)
    end
  end
  -- Every node that is tried gets the same id, so the event goes out once.
  events_sent = events_sent + 1
  local id = { os.time(), events_sent, fields.modseq or 0, fields.unseen, event.uid or 0, fields.event, fields.folder }
  fields.id = table.concat(id, "/")
  post(user, fields.user, to_json(fields))
end

--- @param settings table<string, string>?
--- @return integer
function script_init(settings)
  given_settings = settings
  return 0
end

--- @param user table
--- @return Change
function dovecot_lua_notify_begin_txn(user)
  return { user = user }
end

--- @param change Change
--- @param event table
local function note(change, event)
  change.event = event
end

--- Dovecot calls both of the handlers for flags at each change, one of them perhaps with no flags.
--- @param change Change
--- @param event table
local function note_flags(change, event)
  if next(event.flags or {}) or next(event.keywords or {}) then
    note(change, event)
  end
end

dovecot_lua_notify_event_message_new = note
dovecot_lua_notify_event_message_append = note
dovecot_lua_notify_event_message_read = note
dovecot_lua_notify_event_message_expunge = note
dovecot_lua_notify_event_flags_set = note_flags
dovecot_lua_notify_event_flags_clear = note_flags
dovecot_lua_notify_event_mailbox_rename = note
dovecot_lua_notify_event_mailbox_delete = note

--- The change is stored by now, so nothing that fails here can lose mail.
--- @param change Change
--- @param is_committed boolean
function dovecot_lua_notify_end_txn(change, is_committed)
  local event = change.event
  if not (is_committed and event) then
    return
  end
  -- To rename INBOX is to move all of its mail out.
  local old = event.mailbox_old
  local old_name = old and { name = old == "INBOX" and "MessageExpunge" or "MailboxDelete", mailbox = old }
  for _, each in ipairs({ event, old_name }) do
    local is_told, cause = pcall(tell, change.user, each)
    if not is_told then
      dovecot.i_error("doorbell: " .. tostring(cause))
    end
  end
end
