# Paste this at https://api.slack.com/apps: "Create New App", "From a manifest". See docs/slack.md.
display_information:
  name: splitguard
  description: Reports database split-brain, and asks for approval to fence.
  background_color: "#1b2330"
features:
  bot_user:
    display_name: splitguard
    always_online: false
oauth_config:
  scopes:
    bot:
      - chat:write
settings:
  interactivity:
    is_enabled: true
    # For signed callbacks, turn Socket Mode off below and give this:
    # request_url: https://splitguard.example.com/slack/actions
  socket_mode_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false
